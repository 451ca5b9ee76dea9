/** The answers that `tb-lr report` put into the page. _server/report.py writes them. */

import type { CheckpointDetail, MetricCurves, NamedLines, Overview, StoredCurves } from "../types";
import { NotFound, type Source } from "./source";

/** The data of a report, once it is unpacked. */
interface Report {
  /** Each distinct field value, once: the answers for different metrics share most of theirs. */
  values: unknown[];
  /** Each question, with its answer's fields as indexes into `values`. */
  answers: [question: unknown[], fields: Record<string, number>][];
}

async function unpack(base64: string): Promise<Report> {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** Returns a source that answers from a report's own data, which is gzipped JSON in base64. */
export function embeddedSource(base64: string): Source {
  const report = unpack(base64).then(({ values, answers }) => ({
    values,
    answers: new Map(answers.map(([question, fields]) => [JSON.stringify(question), fields])),
  }));

  async function answer<T>(question: unknown[]): Promise<T> {
    const { values, answers } = await report;
    const fields = answers.get(JSON.stringify(question));
    if (!fields) throw new NotFound("This report does not hold that.");
    return Object.fromEntries(
      Object.entries(fields).map(([name, index]) => [name, values[index]]),
    ) as T;
  }

  return {
    async overview({ metric, mode }) {
      const fallback = await answer<Overview>(["runs", null, null]);
      if (metric === null && mode === null) return fallback;
      return answer<Overview>(["runs", metric ?? fallback.metric, mode]);
    },

    curves: (runs, { metric, mode, axis, groups, smoothing, extra }) =>
      Promise.all(
        runs.map(async (run) => {
          const curves = {
            ...(await answer<StoredCurves>(["curves", run, axis])),
            ...(await answer<MetricCurves>(["curves", run, axis, metric, mode])),
          };
          const picked = curves.pickable.filter((curve) =>
            curve.groups.some((group) => groups.includes(group)),
          );
          const smoothed =
            curves.twin && smoothing
              ? await answer<NamedLines>(["smoothed", run, axis, curves.twin.name, smoothing])
              : null;
          const other = extra && (await answer<MetricCurves>(["curves", run, axis, extra, "min"]));
          return {
            ...curves,
            rates: [...curves.rates, ...picked],
            smoothed: smoothed?.lines ?? [],
            extra: other ? { name: extra, lines: other.metric } : null,
          };
        }),
      ),

    checkpoint: ({ run, id }, { metric }) =>
      answer<CheckpointDetail>(["checkpoint", run, id, metric]).catch(() => {
        throw new Error("This report leaves out this checkpoint’s code; tb-lr snippet prints it.");
      }),

    tables: null,
  };
}
