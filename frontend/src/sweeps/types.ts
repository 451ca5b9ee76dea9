// The server's answers, generated from the structs in tb_lr_plugin/_server. Make changes there, and
// run `python frontend/write_types.py`.

export type Verdict = "bracketed" | "try-higher" | "try-lower";

export type OutcomeKind = "learned" | "blew-up" | "fell-to-chance" | "never-moved" | "unfinished" | "unclear";

/** One run of a sweep. */
export interface SweepRun {
  name: string;
  /** Its best value of the metric; null if it has no finite one. */
  value: number | null;
  /** It is dead: it blew up, or fell to chance. */
  diverged: boolean;
  unfinished: boolean;
  /** For the answer line: the best setting, where this is a sweep's best run and has another. */
  remark: string | null;
  /** How it came out. Its siblings may show more than its own log does. */
  outcome: OutcomeKind;
}

/** The runs of a sweep that have one peak rate. */
export interface SweepPoint {
  rate: number;
  runs: SweepRun[];
  /** The mean and the standard deviation of those that finished and did not diverge. */
  mean: number | null;
  spread: number | null;
}

/** Runs that differ only in their peak rate and their seed, and which rate did best. */
export interface Sweep {
  /** What tells it from the other sweeps. */
  label: string;
  points: SweepPoint[];
  verdict: Verdict | null;
  best_rate: number | null;
  tied: number[];
  next_rates: number[];
  /** What else differs between the runs. If anything does, they are no true sweep. */
  varying: string[];
  message: string;
  /** Which rate the points are of: "rate", or one such as "rate of head" or "rate from step 41". */
  swept: string;
}

/** A run's settings, but for those that all runs share. */
export interface RunSettings {
  run: string;
  peak_rate: number | null;
  values: Record<string, string>;
}

/** The loss at each of a range of rates. */
export interface RangeTest {
  /** Its folder, named as a run is. */
  name: string;
  rates: number[];
  losses: number[];
  smoothed: number[];
  suggestion: number | null;
  message: string;
}

/** The part of the overview that helps to choose a rate. */
export interface Comparison {
  /** The one with the best mean first. */
  sweeps: Sweep[];
  /** Which sweep won at its own best rate, or that they are tied; null with fewer than two. */
  conclusion: string | null;
  /** Empty if no setting differs between the runs. */
  settings: RunSettings[];
  range_tests: RangeTest[];
}
