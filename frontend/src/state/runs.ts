/** Which runs are shown, and the best among them. The server has ranked them already. */

import { RUNS_PER_REQUEST } from "../data/source";
import type { RunSummary, ShownBest, ShownCheckpoint, ShownFinding } from "../types";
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
  return runs.filter(({ label }) => label.toLowerCase().includes(text) || pattern?.test(label));
}

type Checks = Pick<View, "checked" | "on" | "off">;

function hasProblem({ findings }: RunSummary): boolean {
  return findings.some((finding) => finding.problem);
}

/** A broken run ranks last, so "top" also takes as many of those as it takes of the best. */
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

/** Of the checked runs, and the problems of those that only the limit of "top" left unchecked. */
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

/** The change that checks or unchecks these runs. */
export function withRuns(checks: Checks, names: string[], check: boolean): Checks {
  const { on, off } = checks;
  // Once runs are picked by hand, a new filter leaves them as they are.
  const checked = checks.checked === "only" ? "none" : checks.checked;
  const others = (listed: string[]) => listed.filter((other) => !names.includes(other));
  return check
    ? { checked, on: [...others(on), ...names], off: others(off) }
    : { checked, on: others(on), off: [...others(off), ...names] };
}

/** The checkpoint that stands for a run: its best, or else the likeliest stand-in. */
export function checkpointOf({ best, account }: RunSummary): ShownCheckpoint | null {
  return account.offers[0]?.checkpoint ?? best?.checkpoint ?? null;
}

export interface Answer {
  /** The first of the runs. Its account tells of the best, or of why there is none. */
  leader: RunSummary | null;
  best: ShownBest | null;
  /** What the answer line's button copies. */
  offered: ShownCheckpoint | null;
  /** Its score, unless it is one of the leader's offers that has none. */
  scored: ShownBest | null;
}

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
