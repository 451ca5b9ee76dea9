/** Which runs are shown, and the best among them. The server has ranked them already. */

import { RUNS_PER_REQUEST } from "../data/source";
import type { Best, RunSummary } from "../types";
import type { View } from "./view";

/** How many of the best runs are checked until the user says otherwise. */
export const TOP_RUNS = RUNS_PER_REQUEST;

/** The filter is a regular expression, as elsewhere in TensorBoard, or else plain text. */
export function matchingRuns(runs: RunSummary[], filter: string): RunSummary[] {
  let pattern: RegExp | null;
  try {
    pattern = new RegExp(filter, "i");
  } catch {
    pattern = null;
  }
  const text = filter.toLowerCase();
  return runs.filter(({ name }) => name.toLowerCase().includes(text) || pattern?.test(name));
}

type Checks = Pick<View, "checked" | "on" | "off">;

export function checkedRuns(runs: RunSummary[], { checked, on, off }: Checks): RunSummary[] {
  const count = { top: TOP_RUNS, all: Infinity, none: 0 }[checked];
  const [added, removed] = [new Set(on), new Set(off)];
  return runs.filter(({ name }, rank) => added.has(name) || (rank < count && !removed.has(name)));
}

export function withRun({ on, off }: Checks, name: string, check: boolean): Partial<View> {
  const others = (names: string[]) => names.filter((other) => other !== name);
  return check
    ? { on: [...others(on), name], off: others(off) }
    : { on: others(on), off: [...others(off), name] };
}

export function bestRestorable(run: RunSummary): Best | null {
  return run.best?.checkpoint?.restorable ? run.best : run.best_restorable;
}

export interface Answer {
  best: Best;
  /** `best` itself if it can be restored, else the best that can. */
  restorable: Best | null;
}

export function answerAmong(runs: RunSummary[]): Answer | null {
  const best = runs.find((run) => run.best)?.best;
  if (!best) return null;
  const sign = best.mode === "min" ? 1 : -1;
  const candidates = runs.flatMap((run) => bestRestorable(run) ?? []);
  return { best, restorable: candidates.sort((a, b) => sign * (a.value - b.value))[0] ?? null };
}
