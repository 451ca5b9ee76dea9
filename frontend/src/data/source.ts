/** What the tab needs from the place where the logs are: a server, or a report's own file. */

import type { Axis, CheckpointDetail, Mode, Overview, RunCurves } from "../types";

export type Range = readonly [from: number, to: number];

/** How runs are read and ranked. Null leaves the choice to the source. */
export interface Query {
  metric: string | null;
  mode: Mode | null;
  rate: string | null;
}

/** Which curves of a run are wanted, over which range and how finely. */
export interface CurvesQuery extends Query {
  axis: Axis;
  /** The range of x; null for all of it. With a range, the answer may leave out the checkpoints. */
  window: Range | null;
  /** The width in pixels for which the lines are thinned. */
  width: number;
  /** The parameter groups that get lines of their own even among many. */
  groups: string[];
  /** The weight of the training curve's moving average; 0 for none. */
  smoothing: number;
  /** The metric of one more chart. */
  extra: string | null;
}

export interface CheckpointKey {
  run: string;
  id: string;
}

export interface Source {
  /**
   * Lists the runs, ranked. With `brief`, a long list may be cut to its best, which come sooner.
   */
  overview(query: Query, signal: AbortSignal, brief?: boolean): Promise<Overview>;
  /** Gets the curves of at most `RUNS_PER_REQUEST` runs. */
  curves(runs: string[], query: CurvesQuery, signal: AbortSignal): Promise<RunCurves[]>;
  checkpoint(key: CheckpointKey, query: Query, signal: AbortSignal): Promise<CheckpointDetail>;
  /** The exports of the raw points; null if the source lacks them. */
  tables: Tables | null;
}

export interface Tables {
  /** Whether one request can name all these runs. */
  canName(runs: string[]): boolean;
  /** Returns the URL of the runs' table, or throws if it would fail. No runs means all runs. */
  url(format: "csv" | "json", runs: string[], query: Query): Promise<string>;
}

export const RUNS_PER_REQUEST = 25;

/** The error for a metric, a run or a checkpoint that the logs do not have. */
export class NotFound extends Error {}
