/** Hooks that ask the source. Each keeps its last answer on screen while it asks again. */

import { useCallback, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { source } from "../data";
import {
  type CheckpointKey,
  type CurvesQuery,
  NotFound,
  type Query,
  RUNS_PER_REQUEST,
} from "../data/source";
import type { CheckpointDetail, Overview, RunCurves } from "../types";

/** The state of a request: its latest data, its failure, and whether it is still under way. */
export interface Request<T> {
  data: T;
  error: Error | null;
  pending: boolean;
}

/** A function that fetches something, and may `publish` a part of it before it ends. */
type Load<T> = (signal: AbortSignal, publish: (partial: T) => void) => Promise<T>;

/** Runs `load` whenever `inputs` change by value, and abandons the load before it. */
export function useRequest<T>(inputs: unknown, load: Load<T>): Request<T | null> {
  const key = JSON.stringify(inputs);
  const [state, setState] = useState({
    key: "",
    data: null as T | null,
    error: null as Error | null,
  });
  // A layout effect asks before the next frame is painted, so the server works meanwhile.
  // biome-ignore lint/correctness/useExhaustiveDependencies: `key` stands for what `load` reads.
  useLayoutEffect(() => {
    const controller = new AbortController();
    const set = (change: Partial<typeof state>) => {
      if (!controller.signal.aborted) setState((old) => ({ ...old, ...change }));
    };
    load(controller.signal, (data) => set({ data })).then(
      (data) => set({ key, data, error: null }),
      (error) => set({ key, error }),
    );
    return () => controller.abort();
  }, [key]);
  const pending = state.key !== key;
  return { data: state.data, error: pending ? null : state.error, pending };
}

/** The overview of the runs, with the query that it answers. */
export interface Snapshot {
  overview: Overview;
  /** Whether every run has been read, and is listed. */
  whole: boolean;
  /** The choices in force, with the source's defaults filled in. */
  query: Query;
  /** The metric and the rate tag that the link asks for, where the logs do not have them. */
  unknown: string[];
  /** A key that changes whenever the logs may have. */
  revision: string;
}

/**
 * Gets the overview, and the query that worked. A stale link's metric or rate tag is dropped if the
 * logs do not have it.
 */
async function closestOverview(
  asked: Query,
  signal: AbortSignal,
  brief: boolean,
): Promise<[Overview, Query]> {
  try {
    return [await source.overview(asked, signal, brief), asked];
  } catch (error) {
    if (!(error instanceof NotFound)) throw error;
  }
  const all = await source.overview({ metric: null, mode: null, rate: null }, signal, true);
  const metric = all.metrics.find((name) => name === asked.metric) ?? null;
  const rate = all.rate_tags.find((tag) => tag === asked.rate) ?? null;
  const known = { metric, mode: metric === asked.metric ? asked.mode : null, rate };
  return [await source.overview(known, signal, brief), known];
}

/**
 * The pause between requests while the logs are being read. The server itself waits for the read,
 * so this only keeps a fault from spinning.
 */
const POLL_MS = 50;

/**
 * Gets the overview, again and again until all logs are read. With `brief`, it may list only the
 * best runs; `complete` then asks for the rest.
 */
export function useSnapshot(asked: Query, reloads: number, brief: boolean) {
  const [completed, setCompleted] = useState(false);
  const request: Request<Snapshot | null> = useRequest<Snapshot>(
    [asked, reloads, completed],
    async (signal, publish) => {
      // A list that has been whole is never cut again.
      const first = !completed && !request.data?.whole;
      for (;;) {
        const [overview, known] = await closestOverview(asked, signal, brief && first);
        const snapshot = {
          overview,
          whole: !overview.loading && !overview.unlisted,
          query: { metric: overview.metric, mode: overview.mode, rate: known.rate },
          unknown: [asked.metric, asked.rate].flatMap((name) =>
            name === null || name === known.metric || name === known.rate ? [] : name,
          ),
          revision: `${reloads} ${overview.loading ? "loading" : "loaded"}`,
        };
        if (!overview.loading) return snapshot;
        publish(snapshot);
        await new Promise((resume) => setTimeout(resume, POLL_MS));
      }
    },
  );
  return { ...request, complete: useCallback(() => setCompleted(true), []) };
}

/** The curves that have come so far. */
interface Fetched {
  /** A key for what the curves show. Curves of another subject must not be drawn. */
  subject: string;
  /**
   * Each run's curves. `edition` is a key for their age and resolution: curves of an older edition
   * are drawn until the new ones come.
   */
  byRun: Map<string, { edition: string; curves: RunCurves }>;
}

/** While batches of curves are still coming, the charts are redrawn at most this often. */
const PUBLISH_MS = 700;

/** Gets the curves of `runs`, in that order. It asks only for what it lacks, a batch at a time. */
export function useCurves(
  runs: string[],
  query: CurvesQuery,
  revision: string,
): Request<RunCurves[]> {
  const subject = JSON.stringify([query.metric, query.rate, query.axis, query.window]);
  const edition = JSON.stringify([
    query.mode,
    query.width,
    query.groups,
    query.smoothing,
    query.extra,
    revision,
  ]);

  const request: Request<Fetched | null> = useRequest<Fetched>(
    [runs, subject, edition],
    async (signal, publish) => {
      const wanted = new Set(runs);
      const kept = request.data?.subject === subject ? [...request.data.byRun] : [];
      const byRun = new Map(kept.filter(([name]) => wanted.has(name)));
      const lacking = runs.filter((name) => byRun.get(name)?.edition !== edition);
      let published = Date.now();
      async function ask(): Promise<void> {
        while (lacking.length) {
          const batch = await source.curves(lacking.splice(0, RUNS_PER_REQUEST), query, signal);
          for (const curves of batch) byRun.set(curves.name, { edition, curves });
          if (lacking.length && Date.now() - published > PUBLISH_MS) {
            publish({ subject, byRun: new Map(byRun) });
            published = Date.now();
          }
        }
      }
      // Two at a time, so that the server builds one answer while the browser parses the other.
      await Promise.all([ask(), ask()]);
      return { subject, byRun };
    },
  );

  const byRun = request.data?.subject === subject ? request.data.byRun : null;
  const data = useMemo(() => runs.flatMap((name) => byRun?.get(name)?.curves ?? []), [runs, byRun]);
  return { ...request, data };
}

/**
 * Gets a checkpoint's details and snippets. While they are on their way the data is null, and never
 * another checkpoint's, so a stale snippet cannot be copied.
 */
export function useCheckpoint(
  key: CheckpointKey | null,
  { query, revision }: Snapshot,
): Request<CheckpointDetail | null> {
  const request = useRequest([key?.run, key?.id, query, revision], async (signal) =>
    key ? source.checkpoint({ run: key.run, id: key.id }, query, signal) : null,
  );
  const { data } = request;
  return { ...request, data: data && data.run === key?.run && data.id === key.id ? data : null };
}
