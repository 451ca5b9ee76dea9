/** Finds what lies under the pointer, and what each run reads at the crosshair. */

import type { ChartKind, Layer, Pin, Trace } from "./layers";
import { type Area, inWindow, isCrowded, type Scene } from "./scene";

/** The crosshair, snapped to a logged point or a marker. */
export interface Hover {
  kind: ChartKind;
  x: number;
  layer: Layer;
  trace: Trace | null;
  pin: Pin | null;
}

/** A logged point; never an interpolation. */
export interface Reading {
  kind: ChartKind;
  layer: Layer;
  trace: Trace;
  x: number;
  y: number | null;
  step: number;
  epoch: number | null;
}

const PIN_REACH = 10;

export function nearestIndex(sorted: number[], x: number): number {
  let [low, high] = [0, sorted.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if ((sorted[middle] ?? 0) < x) low = middle;
    else high = middle;
  }
  return x - (sorted[low] ?? 0) <= (sorted[high] ?? 0) - x ? low : high;
}

function least<T>(items: T[], cost: (item: T) => number, limit = Infinity): T | null {
  let found: T | null = null;
  let lowest = limit;
  for (const item of items) {
    const itemCost = cost(item);
    if (itemCost < lowest) [found, lowest] = [item, itemCost];
  }
  return found;
}

function read(kind: ChartKind, layer: Layer, trace: Trace, x: number): Reading {
  const { line } = trace;
  const index = nearestIndex(line.x, x);
  return {
    kind,
    layer,
    trace,
    x: line.x[index] ?? x,
    y: line.y[index] ?? null,
    step: line.step[index] ?? 0,
    epoch: ("epoch" in line ? line.epoch[index] : null) ?? null,
  };
}

export function hoverAt(scene: Scene, area: Area, left: number, top: number): Hover | null {
  const { kind, window, layers } = scene;
  const x = window[0] + (left / area.width) * (window[1] - window[0]);
  const distance = (point: { x: number; y: number | null }) =>
    inWindow(scene, point) ? Math.hypot(area.x(point.x) - left, area.y(point.y) - top) : Infinity;

  // Where a plan and its run coincide, the run wins by a hair.
  const point = least(
    layers.flatMap((layer) =>
      layer.traces
        .filter(({ role }) => role !== "twin")
        .map((trace) => read(kind, layer, trace, x)),
    ),
    (reading) => distance(reading) + (reading.trace.role === "plan" ? 3 : 0),
  );
  const marked = layers.filter(
    (layer) => !isCrowded(scene) || layer === point?.layer || layer.run === scene.selectedRun,
  );
  const pin = least(
    marked.flatMap(({ pins }) => pins),
    distance,
    PIN_REACH,
  );
  const pinned = layers.find(({ run }) => run === pin?.checkpoint.run);
  if (pin && pinned) {
    return {
      kind,
      x: pin.x,
      layer: pinned,
      trace: point?.layer === pinned ? point.trace : null,
      pin,
    };
  }
  return point && { kind, x: point.x, layer: point.layer, trace: point.trace, pin: null };
}

/** The selected run's point or marker next to `from`, for the arrow keys. */
export function hoverBeside(scene: Scene, from: number | null, direction: 1 | -1): Hover | null {
  const layer = scene.layers.find(({ run }) => run === scene.selectedRun) ?? scene.layers[0];
  if (!layer) return null;
  const start = from ?? -direction * Number.MAX_SAFE_INTEGER;
  const stops = [
    ...layer.pins.map(({ x }) => x),
    ...layer.traces.flatMap(({ role, line }) => (role === "twin" ? [] : line.x)),
  ].filter((x) => inWindow(scene, { x }) && (x - start) * direction > 0);
  const x = least(stops, (stop) => stop * direction) ?? from;
  if (x === null) return null;
  const pin = layer.pins.findLast((other) => other.x === x) ?? null;
  return { kind: scene.kind, x, layer, trace: null, pin };
}

/** The most runs that a tooltip lists. */
const LISTED_RUNS = 8;

/** For the hovered run and the best others, a reading of each curve that reaches the crosshair. */
export function readingsAt(scenes: Scene[], hover: Hover): Reading[] {
  const readings: Reading[] = [];
  const listed = new Set([hover.layer.run]);
  for (const { kind, layers } of scenes) {
    for (const layer of layers) {
      if (listed.size >= LISTED_RUNS && !listed.has(layer.run)) continue;
      const onBranch = layer.run === hover.layer.run && hover.trace?.line.abandoned === true;
      const reaching = layer.traces.filter(
        ({ line }) => hover.x >= (line.x[0] ?? 0) && hover.x <= (line.x.at(-1) ?? 0),
      );
      const preferred = reaching.filter(({ line }) => line.abandoned === onBranch);
      const traces = preferred.length ? preferred : reaching;
      // The hovered trace goes first, so that it is the one read among several side branches.
      traces.sort((a, b) => Number(b === hover.trace) - Number(a === hover.trace));
      if (traces.length) listed.add(layer.run);
      readings.push(...traces.map((trace) => read(kind, layer, trace, hover.x)));
    }
  }
  return readings;
}
