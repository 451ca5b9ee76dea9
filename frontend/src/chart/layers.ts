/** Turns the server's curves into what a chart draws: one layer per run. */

import { groupLabel } from "../format";
import type { RunLookup } from "../state/dashboard";
import type { Band, Line, Mark, MetricLine, PlacedCheckpoint, RunCurves } from "../types";

export type ChartKind = "metric" | "rate";
export type Role = "metric" | "twin" | "rate" | "group" | "plan";

export interface Trace {
  role: Role;
  /** The twin's name, or the groups' where a run has several curves. */
  label: string | null;
  line: Line | MetricLine;
  /** Whether a value holds over the update that ends at its x. */
  stepped: boolean;
}

/** A checkpoint's marker. Without a score of its own it sits on the x axis. */
export interface Pin {
  x: number;
  y: number | null;
  checkpoint: PlacedCheckpoint;
}

export interface Flag {
  kind: Mark["kind"] | "finding";
  x: number;
  label: string;
}

export interface Layer {
  run: string;
  color: string;
  traces: Trace[];
  band: Band | null;
  pins: Pin[];
  best: { x: number; y: number } | null;
  flags: Flag[];
}

function traces(lines: Line[], role: Role, label: string | null, stepped = false): Trace[] {
  return lines.filter((line) => line.x.length).map((line) => ({ role, label, line, stepped }));
}

function metricParts(run: RunCurves, { scoreOf }: RunLookup) {
  return {
    traces: [
      ...(run.twin ? traces(run.twin.lines, "twin", run.twin.name) : []),
      ...traces(run.metric, "metric", null),
    ],
    band: null,
    pins: run.checkpoints.map((checkpoint) => {
      const score = scoreOf(checkpoint);
      return { x: checkpoint.x, y: typeof score === "number" ? score : null, checkpoint };
    }),
    best: run.best,
    flags: run.marks.filter(({ kind }) => kind === "non-finite" || kind === "early-stop"),
  };
}

function rateParts(run: RunCurves) {
  const several = run.rates.length > 1 || run.plan.length > 1 || run.band !== null;
  const label = (groups: string[]) => (several ? groupLabel(groups) : null);
  return {
    traces: [
      ...run.plan.flatMap(({ lines, groups }) => traces(lines, "plan", label(groups), true)),
      ...run.rates.flatMap(({ lines, groups, overall }) =>
        traces(lines, overall ? "rate" : "group", label(groups), !run.as_logged),
      ),
    ],
    band: run.band,
    pins: [],
    best: null,
    flags: [
      ...run.marks.filter(({ kind }) => kind !== "non-finite" && kind !== "early-stop"),
      ...run.findings
        .filter((finding) => finding.problem)
        .map(({ x, code }) => ({ kind: "finding" as const, x, label: code })),
    ],
  };
}

export function layerOf(run: RunCurves, kind: ChartKind, lookup: RunLookup): Layer {
  const parts = kind === "metric" ? metricParts(run, lookup) : rateParts(run);
  return { run: run.name, color: lookup.colorOf(run.name), ...parts };
}
