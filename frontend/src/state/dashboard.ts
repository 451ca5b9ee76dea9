/** What the parts of the tab share, derived from the view and the source's answers. */

import { useEffect, useMemo } from "preact/hooks";
import { type CheckpointKey, type CurvesQuery, NotFound } from "../data/source";
import { runColor, type Theme } from "../theme";
import type { Checkpoint, CheckpointDetail, RunCurves, RunSummary, Value } from "../types";
import { type Request, type Snapshot, useCheckpoint, useCurves } from "./requests";
import { type Answer, answerAmong, bestRestorable, checkedRuns, matchingRuns } from "./runs";
import type { Update, View } from "./view";

export interface Dashboard extends Snapshot, RunLookup {
  view: View;
  update: Update;
  theme: Theme;
  /** The runs that pass the filter, and those of them that are checked; both ranked. */
  matching: RunSummary[];
  checked: RunSummary[];
  answer: Answer | null;
  /** The checked runs from start to end, and the question that got them. */
  curves: Request<RunCurves[]>;
  curvesQuery: CurvesQuery;
  selectedRun: RunSummary | null;
  selectedKey: CheckpointKey | null;
  selected: Request<CheckpointDetail | null>;
  select(run: string, checkpoint?: string): void;
}

export interface RunLookup {
  colorOf(run: string): string;
  /** The checkpoint's value of the chosen metric, however its run spells that. */
  scoreOf(checkpoint: Checkpoint): Value | null;
}

function runLookup({ overview }: Snapshot, theme: Theme): RunLookup {
  const runs = new Map(overview.runs.map((run) => [run.name, run]));
  return {
    colorOf: (run) => runColor(theme, runs.get(run)?.color ?? 0),
    scoreOf: ({ run, metrics }) =>
      metrics[runs.get(run)?.best?.metric ?? ""] ?? metrics[overview.metric ?? ""] ?? null,
  };
}

/** Pixels to thin for. Thinning keeps extremes, so many runs can do with fewer columns each. */
function resolution(runs: number): number {
  if (runs > 200) return 100;
  return runs > 25 ? 400 : Math.max(800, Math.round(screen.width * 0.6));
}

export function useDashboard(
  snapshot: Snapshot,
  view: View,
  update: Update,
  theme: Theme,
): Dashboard {
  const { runs } = snapshot.overview;
  const { filter, checked: base, on, off } = view;
  const matching = useMemo(() => matchingRuns(runs, filter), [runs, filter]);
  const checked = useMemo(
    () => checkedRuns(matching, { checked: base, on, off }),
    [matching, base, on, off],
  );
  const names = useMemo(() => checked.map((run) => run.name), [checked]);
  const answer = useMemo(() => answerAmong(checked), [checked]);
  const lookup = useMemo(() => runLookup(snapshot, theme), [snapshot, theme]);

  const curvesQuery = {
    ...snapshot.query,
    axis: view.axis,
    window: null,
    width: resolution(names.length),
    groups: view.groups,
  };
  const curves = useCurves(names, curvesQuery, snapshot.revision);

  const named = (name?: string | null) => checked.find((run) => run.name === name);
  const selectedRun =
    named(view.run) ?? named((answer?.restorable ?? answer?.best)?.run) ?? checked[0] ?? null;
  const runsBest = selectedRun && (bestRestorable(selectedRun) ?? selectedRun.best);
  const selectedKey =
    view.checkpoint !== null && selectedRun?.name === view.run
      ? { run: view.run, id: view.checkpoint }
      : (runsBest?.checkpoint ?? null);
  const selected = useCheckpoint(selectedKey, snapshot);

  const vanished = selected.error instanceof NotFound && view.checkpoint !== null;
  useEffect(() => {
    if (vanished) update({ checkpoint: null });
  }, [vanished, update]);

  return {
    ...snapshot,
    ...lookup,
    view,
    update,
    theme,
    matching,
    checked,
    answer,
    curves,
    curvesQuery,
    selectedRun,
    selectedKey,
    selected,
    select: (run, checkpoint) => update({ run, checkpoint: checkpoint ?? null }),
  };
}
