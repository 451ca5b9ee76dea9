/** Turns the server's curves into what a chart draws: one layer per run. */

import { bisectLeft, bisectRight } from "d3-array";
import type { Range } from "../data/source";
import { groupLabel } from "../format";
import type { RunLookup } from "../state/dashboard";
import type {
  Band,
  Line,
  MetricLine,
  PlacedCheckpoint,
  RunCurves,
  ShownMark,
  StepRange,
} from "../types";

export type ChartKind = "metric" | "rate" | "extra";
/**
 * What a line shows. "twin" is the training curve of the metric, and "smooth" its moving average.
 * "rate" is the run's own rate, and "group" that of another parameter group.
 */
export type Role = "metric" | "twin" | "smooth" | "rate" | "group" | "plan" | "extra";

/** One line on a chart, with what it shows. */
export interface Trace {
  role: Role;
  /** The training curve's name, or the groups' names where a run has several rates. */
  label: string | null;
  /** The parameter groups whose rate or plan the line shows. */
  groups: string[];
  /** The steps over which this line is the run's own rate. */
  leads: StepRange[];
  line: Line | MetricLine;
  /** Whether it is drawn as stairs: each value holds over the update that ends at its x. */
  stepped: boolean;
}

/** A checkpoint's marker. Without a score of its own it sits on the x axis. */
export interface Pin {
  x: number;
  y: number | null;
  checkpoint: PlacedCheckpoint;
  /** Whether the checkpoint is gone as a matter of course, such as by rotation. */
  quiet: boolean;
}

export type PinLook = "saved" | "replaced" | "missing" | "overwritten";

/** Returns how a checkpoint's marker is drawn, given the state of its files. */
export function lookOf({ checkpoint: { status }, quiet }: Pin): PinLook {
  if (quiet) return "replaced";
  return status === "missing" || status === "overwritten" ? status : "saved";
}

/** A symbol above a chart that points out an event or a finding. */
export interface Flag {
  kind: ShownMark["kind"] | "finding";
  x: number;
  step: number;
  label: string;
}

/** All that one chart draws of one run. */
export interface Layer {
  run: string;
  label: string;
  color: string;
  /** Whether the run blew up or fell to chance. */
  dead: boolean;
  traces: Trace[];
  band: Band | null;
  pins: Pin[];
  best: { x: number; y: number } | null;
  flags: Flag[];
}

/** The optional curves that the user has asked for. */
interface OptionalCurves {
  twin: boolean;
  extra: string | null;
}

/** Returns the range of indexes of the points in the window, with one more on either side. */
export function indexesIn(x: number[], [from, to]: Range): [start: number, end: number] {
  return [Math.max(bisectLeft(x, from) - 1, 0), Math.min(bisectRight(x, to) + 1, x.length)];
}

function traces(lines: Line[], role: Role, label: string | null, more?: Partial<Trace>): Trace[] {
  return lines
    .filter((line) => line.x.length)
    .map((line) => ({ role, label, groups: [], leads: [], line, stepped: false, ...more }));
}

function metricParts(run: RunCurves, { scoreOf, isQuiet }: RunLookup, shown: OptionalCurves) {
  const twin = shown.twin ? run.twin : null;
  return {
    traces: [
      ...(twin ? traces(twin.lines, "twin", twin.name) : []),
      ...traces(run.metric, "metric", null),
      ...(twin ? traces(run.smoothed, "smooth", twin.name) : []),
    ],
    band: null,
    pins: run.checkpoints.map((checkpoint) => {
      const score = scoreOf(checkpoint);
      const y = typeof score === "number" ? score : null;
      return { x: checkpoint.x, y, checkpoint, quiet: isQuiet(checkpoint) };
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
      ...run.plan.flatMap(({ lines, groups }) =>
        traces(lines, "plan", label(groups), { groups, stepped: true }),
      ),
      ...run.rates.flatMap(({ lines, groups, overall, leads }) =>
        traces(lines, overall || leads.length ? "rate" : "group", label(groups), {
          groups,
          leads,
          stepped: !run.as_logged,
        }),
      ),
    ],
    band: run.band,
    pins: [],
    best: null,
    flags: [
      ...run.marks.filter(({ kind }) => kind !== "non-finite" && kind !== "early-stop"),
      ...run.findings
        .filter((finding) => finding.problem)
        .map(({ x, step, code }) => ({ kind: "finding" as const, x, step, label: code })),
    ],
  };
}

function extraParts({ extra }: RunCurves, shown: OptionalCurves) {
  // The curves of the metric that was picked before stay at hand until the new ones come.
  const lines = extra?.name === shown.extra ? extra.lines : [];
  return { traces: traces(lines, "extra", null), band: null, pins: [], best: null, flags: [] };
}

/** Picks from a run's curves the lines, markers and flags that belong on one kind of chart. */
export function layerOf(
  run: RunCurves,
  kind: ChartKind,
  lookup: RunLookup,
  shown: OptionalCurves,
): Layer {
  const parts = {
    metric: () => metricParts(run, lookup, shown),
    rate: () => rateParts(run),
    extra: () => extraParts(run, shown),
  }[kind]();
  return {
    run: run.name,
    label: lookup.shortLabelOf(run.name),
    color: lookup.colorOf(run.name),
    dead: lookup.deathOf(run.name) !== null,
    ...parts,
  };
}
