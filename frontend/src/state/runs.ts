/** Which runs are shown, and the best among them. The server has ranked them already. */

import { RUNS_PER_REQUEST } from "../data/source";
import type { RunSummary, ShownBest, ShownCheckpoint, ShownFinding } from "../types";
import type { View } from "./view";

/** How many of the best runs are checked until the user says otherwise. */
export const TOP_RUNS = RUNS_PER_REQUEST;

/** Returns the runs whose label matches the filter, as plain text or as a regular expression. */
export function matchingRuns(runs: RunSummary[], filter: string): RunSummary[] {
  let pattern: RegExp | null;
  try {
    pattern = new RegExp(filter, "i");
  } catch {
    pattern = null;
  }
  const text = filter.toLowerCase();
  return runs.filter(({ label }) => label.toLowerCase().includes(text) || pattern?.test(label));
}

type Checks = Pick<View, "checked" | "on" | "off">;

function hasProblem({ findings }: RunSummary): boolean {
  return findings.some((finding) => finding.problem);
}

/**
 * Returns the runs that are checked. A broken run ranks last, so "top" takes up to as many runs
 * with a problem as it takes of the best.
 */
export function checkedRuns(runs: RunSummary[], { checked, on, off }: Checks): RunSummary[] {
  const top = [
    ...runs.slice(0, TOP_RUNS),
    ...runs.slice(TOP_RUNS).filter(hasProblem).slice(0, TOP_RUNS),
  ];
  const base = new Set({ top, all: runs, none: [], only: [] }[checked]);
  const [added, removed] = [new Set(on), new Set(off)];
  return runs.filter((run) => added.has(run.name) || (base.has(run) && !removed.has(run.name)));
}

export type RunFinding = ShownFinding & { run: string };

/**
 * Returns the checked runs' findings, and the problems of the runs that only the limit of "top"
 * left unchecked. Problems come first.
 */
export function findingsOf(matching: RunSummary[], checks: Checks): RunFinding[] {
  const checked = new Set(checkedRuns(matching, checks));
  const passedOver = ({ name }: RunSummary) =>
    checks.checked === "top" && !checks.off.includes(name);
  return matching
    .flatMap((run) =>
      run.findings
        .filter(({ problem }) => checked.has(run) || (problem && passedOver(run)))
        .map((finding) => ({ ...finding, run: run.name })),
    )
    .sort((a, b) => Number(b.problem) - Number(a.problem));
}

/** Returns the change to the view that checks or unchecks these runs. */
export function withRuns(checks: Checks, names: string[], check: boolean): Checks {
  const { on, off } = checks;
  // Once runs are picked by hand, a new filter leaves them as they are.
  const checked = checks.checked === "only" ? "none" : checks.checked;
  const others = (listed: string[]) => listed.filter((other) => !names.includes(other));
  return check
    ? { checked, on: [...others(on), ...names], off: others(off) }
    : { checked, on: others(on), off: [...others(off), ...names] };
}

/** Returns the checkpoint that stands for a run: its best, or else the likeliest stand-in. */
export function checkpointOf({ best, account }: RunSummary): ShownCheckpoint | null {
  return account.offers[0]?.checkpoint ?? best?.checkpoint ?? null;
}

/** What the tab's top line says about the checked runs. */
export interface Answer {
  /** The run that ranks first. Its account tells of the best, or of why there is none. */
  leader: RunSummary | null;
  best: ShownBest | null;
  /** The checkpoint whose restore code the top line's button copies. */
  offered: ShownCheckpoint | null;
  /** The score of `offered`; null if that is one of the leader's offers that has none. */
  scored: ShownBest | null;
}

/** Finds the best of these ranked runs, and the best checkpoint that can be restored. */
export function answerAmong(runs: RunSummary[]): Answer {
  const [leader = null] = runs;
  const best = leader?.best ?? null;
  const sign = best?.mode === "max" ? -1 : 1;
  const [scored = null] = runs
    .flatMap((run) => (run.account.state === "restorable" ? run.best : run.best_restorable) ?? [])
    .sort((a, b) => sign * (a.value - b.value));
  // A file that matches no step may well hold the best, which no scored stand-in does.
  const [offer] = leader?.account.offers ?? [];
  const ownFirst = scored?.run === leader?.name && offer?.kind !== "next-best";
  if (offer && (!scored || offer.kind === "unmatched" || ownFirst)) {
    return { leader, best, offered: offer.checkpoint, scored: null };
  }
  return { leader, best, offered: scored?.checkpoint ?? null, scored };
}
