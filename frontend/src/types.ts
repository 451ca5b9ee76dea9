/** The server's answers. docs/http-api.md lists the routes. */

export type Mode = "min" | "max";
/** "time" is seconds since the run began, without the pauses between attempts. */
export type Axis = "step" | "epoch" | "time";
export type Status = "present" | "missing" | "overwritten" | "inferred" | "unchecked";
export type SnippetKind = "restore" | "resume" | "average";
/** JSON has no non-finite numbers, so they travel as words. */
export type Value = number | "NaN" | "Infinity" | "-Infinity";

export interface Checkpoint {
  /** Unique within the run, and stable across reloads. */
  id: string;
  run: string;
  path: string;
  /** The end of the path, for places with little room. */
  name: string;
  step: number;
  epoch: number | null;
  status: Status;
  /** Whether a snippet can be made for it. */
  restorable: boolean;
  /** What happened to it, as a sentence. */
  note: string | null;
  /** Bytes. */
  size: number | null;
  /** Measured on these very weights; empty when it was saved between validations. */
  metrics: Record<string, Value>;
  /** The run's overall rate at this step. */
  rate: number | null;
}

export interface Best {
  run: string;
  metric: string;
  mode: Mode;
  value: number;
  step: number;
  epoch: number | null;
  /** Null when that epoch was never saved. */
  checkpoint: Checkpoint | null;
}

export interface Finding {
  code: string;
  step: number;
  /** The evidence and the likely fix. */
  message: string;
  /** False for a note, such as "still-improving". */
  problem: boolean;
}

export interface RunSummary {
  name: string;
  /** Index into the palette (take it modulo its length); stable while the server lives. */
  color: number;
  /** Null when the run has no finite value of the metric, or the direction is unknown. */
  best: Best | null;
  /** Set only when `best` cannot be restored and another epoch can. */
  best_restorable: Best | null;
  last: Value | null;
  steps: number;
  epochs: number | null;
  /** Sentences on what is missing or cannot be known about this run. */
  notes: string[];
  /** One sentence on what the rate did. */
  story: string | null;
  findings: Finding[];
}

/** GET runs?metric=&mode=&rate= */
export interface Overview {
  /** The metric asked for, else the default; null when no run has a metric. */
  metric: string | null;
  /** Null when the metric's direction is unknown and the user has to pick one. */
  mode: Mode | null;
  /** Every metric of every run, validation metrics first. */
  metrics: string[];
  /** Ranked, the best first; runs without a best come last. */
  runs: RunSummary[];
  /** Files that could not be read in full, as sentences. */
  problems: string[];
  /** Tags of third-party logs that `rate` can name as the learning rate. Empty without third-party logs. */
  rate_tags: string[];
  /** Bytes, while a big log is still being read: `runs` has those that are done, so ask again. */
  loading: { read: number; total: number } | null;
}

/** A thinned series in columns; x never decreases. It reaches one point past the window. */
export interface Line {
  x: number[];
  /** Null where the value is not finite. */
  y: (number | null)[];
  step: number[];
  /** Steps that a later attempt took again: drawn faintly, as a side branch. */
  abandoned: boolean;
}

export interface MetricLine extends Line {
  epoch: (number | null)[];
}

/** The rate of one or more groups whose curves are identical. Each value was applied at its x. */
export interface RateCurve {
  groups: string[];
  /** Whether the run's largest group is among them. That curve comes first. */
  overall: boolean;
  lines: Line[];
}

/** The lowest and highest rate of the groups that are not drawn one by one. */
export interface Band {
  groups: number;
  x: number[];
  low: number[];
  high: number[];
}

export interface Mark {
  kind: "drop" | "resume" | "restart" | "early-stop" | "non-finite";
  x: number;
  step: number;
  label: string;
}

export interface PlacedCheckpoint extends Checkpoint {
  x: number;
}

export interface Group {
  name: string;
  optimizer: string | null;
  schedule: string | null;
  settings: Record<string, unknown>;
  /** How many weights it covers. */
  weights: number | null;
  /** Why its rate cannot be known, or a limit of what is shown. */
  note: string | null;
}

export interface RunCurves {
  name: string;
  /** False when the run has nothing on this axis, such as no epochs. */
  on_axis: boolean;
  metric: MetricLine[];
  /** The training twin of a validation metric: "loss" for "val_loss". */
  twin: { name: string; lines: MetricLine[] } | null;
  /** With many distinct curves: the overall one and those picked; `band` covers the rest. */
  rates: RateCurve[];
  band: Band | null;
  /** The planned rate, drawn dashed. It may reach beyond the run's last step. */
  plan: RateCurve[];
  /** True for a third-party log, whose rate is what the writer logged and not what we saw applied. */
  as_logged: boolean;
  /** Set when the log offers no way to align the two: then each x counts in its own unit. */
  separate_axes: { metric: string; rate: string } | null;
  findings: (Finding & { x: number })[];
  marks: Mark[];
  /** Where the run's best value lies. */
  best: { x: number; y: number } | null;
  /** All of the run's checkpoints, whatever the window; none with `checkpoints=no`. */
  checkpoints: PlacedCheckpoint[];
  groups: Group[];
  replicas: number | null;
  device: string | null;
}

/** GET curves?run=&run=&metric=&mode=&rate=&x=&from=&to=&width=&group=&group=&checkpoints= */
export interface Curves {
  runs: RunCurves[];
}

/** GET checkpoint?run=&id=&metric=&rate= */
export interface CheckpointDetail extends Checkpoint {
  /** Each group's rate at this step. */
  rates: Record<string, number>;
  snippets: Record<SnippetKind, { code: string } | { error: string }>;
}

// GET export?format=csv|json&run=&run=&rate= downloads every raw point; with no `run`, of all runs.

/** The body of every 4xx and 5xx answer. */
export interface Failure {
  error: string;
}
