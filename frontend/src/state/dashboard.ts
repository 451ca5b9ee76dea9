/** What the parts of the tab share, derived from the view and the source's answers. */

import { useEffect, useMemo } from "preact/hooks";
import { type CheckpointKey, type CurvesQuery, NotFound } from "../data/source";
import { runColor, type Theme } from "../theme";
import type { CheckpointDetail, RunCurves, RunSummary, ShownCheckpoint, Value } from "../types";
import { shortLabels } from "./labels";
import { type Request, type Snapshot, useCheckpoint, useCurves } from "./requests";
import {
  type Answer,
  answerAmong,
  checkedRuns,
  checkpointOf,
  findingsOf,
  matchingRuns,
  type RunFinding,
} from "./runs";
import type { Update, View } from "./view";

/** The state that every part of the tab is given: the runs, the view and the selection. */
export interface Dashboard extends Snapshot, RunLookup {
  view: View;
  update: Update;
  theme: Theme;
  /** The runs that pass the filter, and those of them that are checked; both ranked. */
  matching: RunSummary[];
  checked: RunSummary[];
  answer: Answer;
  findings: RunFinding[];
  /** A key that changes with the filter and the ranking. Every list then starts from its top. */
  subject: string;
  /** The checked runs' curves from start to end, and the query that got them. */
  curves: Request<RunCurves[]>;
  curvesQuery: CurvesQuery;
  /** Whether training curves are drawn, and smoothed. */
  twin: boolean;
  selectedRun: RunSummary | null;
  selectedKey: CheckpointKey | null;
  selected: Request<CheckpointDetail | null>;
  unsaved: View["unsaved"];
  select(run: string, checkpoint?: string): void;
  /** Asks the source for everything again. */
  reload(): void;
}

/** How the runs and their checkpoints are named, coloured and scored throughout the tab. */
export interface RunLookup {
  colorOf(run: string): string;
  labelOf(run: string): string;
  /** How the run died, in the user's words; null for one that did not. */
  deathOf(run: string): string | null;
  /** The part of a run's label that differs from the checked runs', for places with little room. */
  shortLabelOf(run: string): string;
  /** The checkpoint's value of the chosen metric, however its run spells that. */
  scoreOf(checkpoint: ShownCheckpoint): Value | null;
  /**
   * Whether a checkpoint is gone as a matter of course, such as by rotation, and is not the best.
   */
  isQuiet(checkpoint: Omit<ShownCheckpoint, "step">): boolean;
}

const DEATHS: Partial<Record<RunSummary["outcome"], string>> = {
  "blew-up": "blew up",
  "fell-to-chance": "ended poorly",
};

function runLookup({ overview }: Snapshot, checked: RunSummary[], theme: Theme): RunLookup {
  const runs = new Map(overview.runs.map((run) => [run.name, run]));
  const short = shortLabels(checked);
  const labelOf = (run: string) => runs.get(run)?.label ?? run;
  return {
    colorOf: (run) => runColor(theme, runs.get(run)?.swatch ?? 0),
    labelOf,
    deathOf: (run) => DEATHS[runs.get(run)?.outcome ?? "unclear"] ?? null,
    shortLabelOf: (run) => short.get(run) ?? labelOf(run),
    scoreOf: ({ run, metrics }) =>
      metrics[runs.get(run)?.best?.metric ?? ""] ?? metrics[overview.metric ?? ""] ?? null,
    isQuiet: ({ run, id, routine, restorable }) =>
      routine && !restorable && id !== runs.get(run)?.best?.checkpoint?.id,
  };
}

/**
 * Returns the width in pixels for which so many runs' lines are thinned. Thinning keeps the
 * extremes, so many runs can do with fewer columns each.
 */
function resolution(runs: number): number {
  if (runs > 200) return 100;
  return runs > 25 ? 400 : Math.max(800, Math.round(screen.width * 0.6));
}

/**
 * Derives the tab's state from the overview and the view, and asks for the curves that it needs.
 */
export function useDashboard(
  snapshot: Snapshot,
  view: View,
  update: Update,
  theme: Theme,
  reload: () => void,
): Dashboard {
  const { runs } = snapshot.overview;
  const { filter, checked: base, on, off } = view;
  const matching = useMemo(() => matchingRuns(runs, filter), [runs, filter]);
  const checked = useMemo(
    () => checkedRuns(matching, { checked: base, on, off }),
    [matching, base, on, off],
  );
  const findings = useMemo(
    () => findingsOf(matching, { checked: base, on, off }),
    [matching, base, on, off],
  );
  const names = useMemo(() => checked.map((run) => run.name), [checked]);
  const answer = useMemo(() => answerAmong(checked), [checked]);
  const lookup = useMemo(() => runLookup(snapshot, checked, theme), [snapshot, checked, theme]);

  const curvesQuery = {
    ...snapshot.query,
    axis: view.axis,
    window: null,
    width: resolution(names.length),
    groups: view.groups,
    smoothing: view.twin === false ? 0 : (view.smoothing ?? snapshot.overview.smoothing),
    extra: snapshot.overview.metrics.find((name) => name === view.extra) ?? null,
  };
  const curves = useCurves(names, curvesQuery, snapshot.revision);
  // The frame that tells several runs' validations apart would cut their training curves to bits.
  const twin =
    view.twin ?? (names.length === 1 || !curves.data.some((run) => run.twin?.lines.length));

  const named = (name?: string | null) => checked.find((run) => run.name === name);
  const selectedRun = named(view.run) ?? named(answer.offered?.run) ?? answer.leader;
  const picked = selectedRun !== null && selectedRun.name === view.run;
  const unsaved = picked ? view.unsaved : null;
  const selectedKey =
    picked && view.checkpoint !== null
      ? { run: selectedRun.name, id: view.checkpoint }
      : selectedRun && !unsaved
        ? checkpointOf(selectedRun)
        : null;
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
    findings,
    subject: JSON.stringify([filter, snapshot.query]),
    curves,
    curvesQuery,
    twin,
    selectedRun,
    selectedKey,
    selected,
    unsaved,
    reload,
    select: (run, checkpoint) => update({ run, checkpoint: checkpoint ?? null }),
  };
}

/**
 * Scrolls the checkpoint panel, or a part of it, into view. In a narrow window the panel lies below
 * the charts, where a new selection would go unseen.
 */
export function revealPanel(part = ""): void {
  requestAnimationFrame(() =>
    document.querySelector(`.checkpoint ${part}`)?.scrollIntoView({ block: "nearest" }),
  );
}
