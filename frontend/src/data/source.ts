/** What the tab needs from the place where the logs are: a server, or a report's own file. */

import type { Axis, CheckpointDetail, Mode, Overview, RunCurves } from "../types";

export type Range = readonly [from: number, to: number];

/** How runs are read and ranked. Null leaves the choice to the source. */
export interface Query {
  metric: string | null;
  mode: Mode | null;
  rate: string | null;
}

export interface CurvesQuery extends Query {
  axis: Axis;
  /** With a window, the answer need not repeat the checkpoints. */
  window: Range | null;
  /** Pixels to thin the series for. */
  width: number;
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
  /** With `brief`, a long list of runs may be cut to its best ones, which come sooner. */
  overview(query: Query, signal: AbortSignal, brief?: boolean): Promise<Overview>;
  /** Takes at most RUNS_PER_REQUEST runs. */
  curves(runs: string[], query: CurvesQuery, signal: AbortSignal): Promise<RunCurves[]>;
  checkpoint(key: CheckpointKey, query: Query, signal: AbortSignal): Promise<CheckpointDetail>;
  /** The raw points. Null if the source lacks them. */
  tables: Tables | null;
}

export interface Tables {
  /** Whether one request can name all these runs. */
  canName(runs: string[]): boolean;
  /** Where the runs' table can be downloaded; no runs means all. It throws if that would fail. */
  url(format: "csv" | "json", runs: string[], query: Query): Promise<string>;
}

export const RUNS_PER_REQUEST = 25;

/** The logs have no such metric, run or checkpoint. */
export class NotFound extends Error {}
