/** Decides which charts share an x axis. Curves in unlike units are never overlaid. */

import type { Range } from "../data/source";
import type { Axis, PlacedFinding, RunCurves } from "../types";
import type { ChartKind } from "./layers";

/** Charts on one x axis, with one crosshair and one zoom. */
export interface Stack {
  id: string;
  unit: string;
  kinds: ChartKind[];
  runs: RunCurves[];
}

/** The id of the stack for all runs whose rate and metric can share an x axis. */
const SHARED = "x";

function stackId(run: RunCurves, kind: "metric" | "rate"): string {
  return run.separate_axes ? `${kind}:${run.separate_axes[kind]}` : SHARED;
}

/** Sorts the runs' charts into stacks. `extra` adds a chart for one more metric. */
export function stacksOf(runs: RunCurves[], axis: Axis, extra: boolean): Stack[] {
  const more: ChartKind[] = extra ? ["extra"] : [];
  const drawn = runs.filter((run) => run.on_axis);
  const aligned = drawn.filter((run) => !run.separate_axes);
  const stacks = new Map<string, Stack>();
  if (aligned.length || !drawn.length) {
    stacks.set(SHARED, {
      id: SHARED,
      unit: axis,
      kinds: ["metric", "rate", ...more],
      runs: aligned,
    });
  }
  for (const run of drawn) {
    if (!run.separate_axes) continue;
    for (const kind of ["metric", "rate"] as const) {
      const id = stackId(run, kind);
      const stack = stacks.get(id) ?? {
        id,
        unit: run.separate_axes[kind],
        kinds: kind === "metric" ? [kind, ...more] : [kind],
        runs: [],
      };
      stack.runs.push(run);
      stacks.set(id, stack);
    }
  }
  return [...stacks.values()];
}

/** Returns the range of x that holds 0 and all that these kinds of chart show of the runs. */
export function extentOf(runs: RunCurves[], kinds: ChartKind[]): Range {
  let [from, to] = [0, 0];
  for (const run of runs) {
    const lines = {
      metric: [...run.metric, ...(run.twin?.lines ?? [])],
      rate: [...run.rates, ...run.plan].flatMap((curve) => curve.lines),
      extra: run.extra?.lines ?? [],
    };
    const ends = kinds
      .flatMap((kind) => lines[kind])
      .flatMap(({ x }) => [x[0] ?? 0, x.at(-1) ?? 0]);
    const pins = kinds.includes("metric") ? run.checkpoints.map(({ x }) => x) : [];
    for (const x of [...ends, ...pins]) {
      if (x < from) from = x;
      if (x > to) to = x;
    }
  }
  return [from, to > from ? to : from + 1];
}

/** Returns a window of the length `span` around `centre`, moved and cut to lie within `extent`. */
export function windowAround(centre: number, span: number, extent: Range): Range {
  const from = Math.max(extent[0], Math.min(centre - span / 2, extent[1] - span));
  return [from, Math.min(from + span, extent[1])];
}

/** Returns the zoom that shows a finding's place, with a fifth of its run around it. */
export function zoomTo(run: RunCurves, finding: PlacedFinding): Record<string, Range> {
  const kind = finding.about_metric ? "metric" : "rate";
  const extent = extentOf([run], run.separate_axes ? [kind] : ["metric", "rate"]);
  return { [stackId(run, kind)]: windowAround(finding.x, (extent[1] - extent[0]) / 5, extent) };
}
