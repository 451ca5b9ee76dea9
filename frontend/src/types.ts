// The server's answers, generated from tb_lr_plugin/_server/schema.py. Make changes there, and run
// `python frontend/write_types.py`.

export type Mode = "min" | "max";

/** What the x axis counts. "time" is seconds since the run began, less pauses between attempts. */
export type Axis = "step" | "epoch" | "time";

export type Status = "present" | "missing" | "overwritten" | "inferred" | "unchecked";

export type State = "restorable" | "gone" | "not-kept" | "not-saved" | "not-found" | "unmatched" | "no-metric" | "no-direction" | "no-value" | "unmonitored";

export type OfferKind = "best" | "next-best" | "unscored" | "unmatched" | "latest";

export type MarkKind = "drop" | "resume" | "restart" | "early-stop" | "non-finite";

export type OutcomeKind = "learned" | "blew-up" | "fell-to-chance" | "never-moved" | "unfinished" | "unclear";

export type Verdict = "bracketed" | "try-higher" | "try-lower";

export type SnippetKind = "restore" | "resume" | "average";

/** A metric's value. JSON has no non-finite numbers, so they travel as words. */
export type Value = number | "NaN" | "Infinity" | "-Infinity";

/** A save that the log knows of, and the state of its files. */
export interface ShownCheckpoint {
  /** A key that is unique within the run, and stable across reloads. */
  id: string;
  run: string;
  path: string;
  /** The end of the path, for places with little room. */
  name: string;
  step: number;
  epoch: number | null;
  status: Status;
  /** Whether its files are there, and are not known to lack a model. */
  restorable: boolean;
  /** Whether it was rotated away, rewritten by a later save, or dropped for a better one. */
  routine: boolean;
  /**
   * Whether it is a third-party file that matches no step. Its `step` is then 0, and means
   * nothing.
   */
  unmatched: boolean;
  /** What happened to it, as a sentence. */
  note: string | null;
  /** Why it may not hold the weights of this step, or good ones. Shown wherever it is offered. */
  doubt: string | null;
  /** Its size in bytes. */
  size: number | null;
  /** The metrics of these very weights; empty when it was saved between validations. */
  metrics: Record<string, Value>;
  /** The run's own rate at this step. */
  rate: number | null;
}

/** The best value of a metric in one run. */
export interface ShownBest {
  run: string;
  metric: string;
  mode: Mode;
  value: number;
  step: number;
  epoch: number | null;
  /** The checkpoint of those weights; null when they were never saved, or could not be kept. */
  checkpoint: ShownCheckpoint | null;
}

/** A checkpoint that can be restored now. */
export interface ShownOffer {
  kind: OfferKind;
  checkpoint: ShownCheckpoint;
  /** Why it is offered, and what is not known of it. */
  text: string;
}

/** What became of a run's best. */
export interface ShownAccount {
  state: State;
  /** The state in a word or two. */
  summary: string;
  /** Why there is no best, why it cannot be restored, or how to read it. Often empty. */
  text: string;
  /** What there is instead of a best that can be restored, the likeliest first. */
  offers: ShownOffer[];
  /** For a run without the chosen metric: those that it has. */
  metrics: string[];
}

/** Something that looks wrong in a run, or is worth a note. */
export interface ShownFinding {
  code: string;
  step: number;
  /** The evidence and the likely fix. */
  message: string;
  /** Whether something looks wrong. It is false for a note, such as "still-improving". */
  problem: boolean;
}

/** One row of the list of runs. */
export interface RunSummary {
  name: string;
  /** What to call it: its name, but the folder's for a run that is the log directory itself. */
  label: string;
  /** Its place in the order in which the server saw the runs; stable while the server lives. */
  color: number;
  /**
   * Its colour in the tab, counted from 0. Only the repeats of one setting in a sweep share
   * one.
   */
  swatch: number;
  /** Its best value of the metric; null if it has no finite one, or the direction is unknown. */
  best: ShownBest | null;
  /** The best epoch that can be restored. It is set only when `best` cannot be. */
  best_restorable: ShownBest | null;
  account: ShownAccount;
  /** How it came out. A run of a sweep is also judged beside the others. */
  outcome: OutcomeKind;
  last: Value | null;
  steps: number;
  epochs: number | null;
  /** Sentences on what is missing or cannot be known about this run. */
  notes: string[];
  /** One sentence on what the rate did. */
  story: string | null;
  findings: ShownFinding[];
}

/** One run of a sweep. */
export interface SweepRun {
  name: string;
  /** Its best value of the metric; null if it has no finite one. */
  value: number | null;
  /** Whether the run is dead: it blew up, or fell to chance. */
  diverged: boolean;
  unfinished: boolean;
  /** A sentence that names the best setting, where this is a sweep's best run and has another. */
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
export interface ShownSweep {
  /** The settings that tell this sweep from the others. */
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

/** The result of a range test: the loss at each of a rising series of rates. */
export interface ShownRangeTest {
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
  /** The sweeps, the one with the best mean first. */
  sweeps: ShownSweep[];
  /** Which sweep won at its own best rate, or that they are tied; null with fewer than two. */
  conclusion: string | null;
  /** Each run's settings; empty if no setting differs between the runs. */
  settings: RunSettings[];
  range_tests: ShownRangeTest[];
}

/** How many bytes of the logs have been read. */
export interface Progress {
  read: number;
  total: number;
}

/** The answer to GET runs. */
export interface Overview extends Comparison {
  /** The metric asked for, else the default; null when no run has a metric. */
  metric: string | null;
  /** Which direction is better; null when that is unknown and the user has to pick one. */
  mode: Mode | null;
  /** Every metric of every run, validation metrics first. */
  metrics: string[];
  /** The runs, the best first; those without a best come last. */
  runs: RunSummary[];
  /** How many runs `brief=yes` has left out. With any, nothing is said of sweeps or settings. */
  unlisted: number;
  /** The smoothing that suits the runs' training curves; 0 for none. */
  smoothing: number;
  /** The folder that is being read; the first, if there are several. */
  log_dir: string | null;
  /** Files that could not be read in full, as sentences. */
  problems: string[];
  /** Files that look like logs and gave no run, each with the cause, as sentences. */
  passed_over: string[];
  /** The tags of third-party logs that `rate` can name as the learning rate. */
  rate_tags: string[];
  /** Set while a big log is still being read: `runs` has those that are done, so ask again. */
  loading: Progress | null;
}

/** A thinned series in columns; x never decreases. It reaches one point past the window. */
export interface Line {
  x: number[];
  /** Null where the value is not finite. */
  y: (number | null)[];
  step: number[];
  /** Whether a later attempt took these steps again. They are drawn faintly, as a side branch. */
  abandoned: boolean;
  /** Whether points may be left out. A window of no width gives all the points at its x. */
  thinned: boolean;
}

/** A metric's line, with the epoch of each point. */
export interface MetricLine extends Line {
  epoch: (number | null)[];
}

/** The lines of a metric other than the chosen one. */
export interface NamedLines {
  name: string;
  lines: MetricLine[];
}

/** A place on a chart. */
export interface ChartPoint {
  x: number;
  y: number;
}

/** A stretch of steps, with both of its ends. */
export interface StepRange {
  first: number;
  last: number;
}

/** The rate of one or more groups with identical curves. Each value was applied at its x. */
export interface RateCurve {
  groups: string[];
  /** Whether it is the run's own rate at the run's end. That curve comes first. */
  overall: boolean;
  /** The steps over which it is the run's own rate. */
  leads: StepRange[];
  lines: Line[];
}

/** The lowest and highest rate of the groups that are not drawn one by one. */
export interface Band {
  groups: number;
  x: number[];
  /** Null, like `high`, where the rate is not finite. */
  low: (number | null)[];
  high: (number | null)[];
}

/** The units of the two charts' x, for a log that offers no way to align them. */
export interface SeparateAxes {
  metric: string;
  rate: string;
}

/** A moment that the charts point out. */
export interface ShownMark {
  kind: MarkKind;
  x: number;
  step: number;
  label: string;
}

/** A finding, with its place on the chosen axis. */
export interface PlacedFinding extends ShownFinding {
  x: number;
  /** Whether that place is on the metric's chart, and not on the rate's. */
  about_metric: boolean;
}

/** A checkpoint, with its place on the chosen axis. */
export interface PlacedCheckpoint extends ShownCheckpoint {
  x: number;
}

/** A parameter group of an optimizer. */
export interface ShownGroup {
  name: string;
  optimizer: string | null;
  schedule: string | null;
  settings: Record<string, unknown>;
  /** How many weights it covers. */
  weights: number | null;
  /** Why its rate cannot be known, or a limit of what is shown. */
  note: string | null;
  /** Whether its scheduler has not been stepped in the latest attempt. */
  idle: boolean;
}

/** The part of a run's curves that depends on the chosen metric and mode. */
export interface MetricCurves {
  metric: MetricLine[];
  /**
   * The training curve that goes with it: for "val_loss", "batch_loss" or else "loss". A
   * training metric is its own twin, and then has no lines here.
   */
  twin: NamedLines | null;
  /** Where the run's best value lies. */
  best: ChartPoint | null;
}

/** All that the charts draw of one run. */
export interface RunCurves extends MetricCurves {
  name: string;
  /** The twin, smoothed from every raw point and then thinned; empty without `smoothing`. */
  smoothed: MetricLine[];
  /** The metric asked for as `extra`. */
  extra: NamedLines | null;
  /** False when the run has nothing on this axis, such as no epochs. */
  on_axis: boolean;
  /** The applied rates. Of many, only the run's own and those picked; `band` covers the rest. */
  rates: RateCurve[];
  band: Band | null;
  /** The planned rate, drawn dashed. It may reach beyond the run's last step. */
  plan: RateCurve[];
  /** True for a third-party log, whose rate is what its writer logged, not what we saw applied. */
  as_logged: boolean;
  separate_axes: SeparateAxes | null;
  findings: PlacedFinding[];
  marks: ShownMark[];
  /** All of the run's checkpoints, whatever the window; none with `checkpoints=no`. */
  checkpoints: PlacedCheckpoint[];
  /** The files of a third-party run that match no step; none with `checkpoints=no`. */
  unmatched: ShownCheckpoint[];
  groups: ShownGroup[];
  replicas: number | null;
  device: string | null;
}

/** A run's curves in an HTML report, which has no server to ask for more. */
export interface StoredCurves extends RunCurves {
  /** The rates that are drawn only when the user picks one of their groups. */
  pickable: RateCurve[];
}

/** The answer to GET curves. */
export interface Curves {
  runs: RunCurves[];
}

/** Python source that brings a checkpoint back. */
export interface Snippet {
  code: string;
}

/** The body of every 4xx and 5xx answer, and the stand-in for a snippet that cannot be made. */
export interface Failure {
  error: string;
}

/** The answer to GET checkpoint. */
export interface CheckpointDetail extends ShownCheckpoint {
  /** Each group's rate at this step. */
  rates: Record<string, number>;
  snippets: Record<SnippetKind, Snippet | Failure>;
}
