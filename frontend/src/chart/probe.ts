/** Finds the logged point or the marker that the pointer or a key leads to. */

import { bisectCenter, least } from "d3-array";
import type { ChartKind, Layer, Pin, Role, Trace } from "./layers";
import { type Area, drawnTraces, inWindow, isCrowded, type Scene } from "./scene";

/** The crosshair, snapped to a logged point or a marker. */
export interface Hover {
  kind: ChartKind;
  x: number;
  step: number;
  layer: Layer;
  point: Reading | null;
  pin: Pin | null;
}

/** A logged point of a line, as the tooltip tells it. It is never an interpolation. */
export interface Reading {
  kind: ChartKind;
  layer: Layer;
  trace: Trace;
  x: number;
  y: number | null;
  step: number;
  epoch: number | null;
}

/** The pointer catches a marker within this many pixels. Each reach was chosen by eye. */
const PIN_REACH = 10;
/** Points this many pixels to either side count too, since the tip of a spike is hard to hit. */
const POINT_REACH = 5;
/** Those points to either side count only within this many pixels of the pointer. */
const TIP_REACH = 20;
/**
 * The pixels added to a line's distance from the pointer, so that a rate wins over its plan, and a
 * metric over its training curve.
 */
const HANDICAPS: Partial<Record<Role, number>> = { plan: 3, smooth: 12, twin: 14 };

/** Returns the item of the lowest cost, if that cost is below `limit`. */
function cheapest<T>(items: T[], cost: (item: T) => number, limit = Infinity): T | null {
  const found = least(items, cost);
  return found !== undefined && cost(found) < limit ? found : null;
}

function pointOf(kind: ChartKind, layer: Layer, trace: Trace, index: number): Reading {
  const { line } = trace;
  return {
    kind,
    layer,
    trace,
    x: line.x[index] ?? 0,
    y: line.y[index] ?? null,
    step: line.step[index] ?? 0,
    epoch: ("epoch" in line ? line.epoch[index] : null) ?? null,
  };
}

/** Returns a line's point nearest to `x`. Where several share that x, `step` tells them apart. */
export function read(kind: ChartKind, layer: Layer, trace: Trace, x: number, step: number | null) {
  const byStep = step === null ? -1 : bisectCenter(trace.line.step, step);
  const fits = trace.line.x[byStep] === x && trace.line.step[byStep] === step;
  return pointOf(kind, layer, trace, fits ? byStep : bisectCenter(trace.line.x, x));
}

/** Whether a reading was logged at the crosshair itself, and not only near it. */
export function isAt({ x, step, layer }: Reading, hover: Hover): boolean {
  return x === hover.x && (step === hover.step || layer.run !== hover.layer.run);
}

/** Returns the crosshair at a marker, or else at a point; null with neither. */
function hoverOn(kind: ChartKind, layer: Layer, point: Reading | null, pin: Pin | null) {
  const place = pin ? { x: pin.x, step: pin.checkpoint.step } : point;
  return place && { kind, x: place.x, step: place.step, layer, point, pin };
}

/** Finds the marker of the checkpoint whose weights a point of the metric was measured on. */
function pinOf({ layer, trace, x, y }: Reading): Pin | null {
  const pins =
    trace.role === "metric" ? layer.pins.filter((pin) => pin.x === x && pin.y === y) : [];
  return pins.find((pin) => pin.checkpoint.restorable) ?? pins[0] ?? null;
}

/** Snaps the crosshair to the point or marker nearest to a pixel of the plotting area. */
export function hoverAt(scene: Scene, area: Area, left: number, top: number): Hover | null {
  const { kind, layers } = scene;
  const distance = ({ x, y }: { x: number; y: number | null }) =>
    inWindow(scene, { x }) ? Math.hypot(area.x(x) - left, area.yInFrame(y) - top) : Infinity;

  const near = layers.flatMap((layer) =>
    drawnTraces(scene, layer).flatMap((trace) => {
      const [first = 0, middle = 0, last = 0] = [-POINT_REACH, 0, POINT_REACH].map((offset) =>
        bisectCenter(trace.line.x, area.xAt(left + offset)),
      );
      const length = last - first + 1;
      return Array.from({ length }, (_, index) =>
        pointOf(kind, layer, trace, first + index),
      ).filter((one, index) => first + index === middle || distance(one) < TIP_REACH);
    }),
  );
  const point = cheapest(near, (one) => distance(one) + (HANDICAPS[one.trace.role] ?? 0));
  const marked = layers.filter(
    (layer) => !isCrowded(scene) || layer === point?.layer || layer.run === scene.selectedRun,
  );
  // A point with no marker stays within reach between two that have one.
  const reach =
    point?.trace.role === "metric" ? Math.min(distance(point) + 2, PIN_REACH) : PIN_REACH;
  const pin =
    cheapest(
      marked.flatMap(({ pins }) => pins),
      distance,
      reach,
    ) ??
    (point && pinOf(point));
  const layer = layers.find(({ run }) => run === pin?.checkpoint.run) ?? point?.layer;
  return layer ? hoverOn(kind, layer, point?.layer === layer ? point : null, pin) : null;
}

/**
 * Moves the crosshair by key: to the selected run's first point or marker that lies `stride` or
 * more from `from`, or else to its last one in that direction.
 */
export function hoverBeside(scene: Scene, from: number | null, stride: number): Hover | null {
  const { kind, layers, window } = scene;
  const layer = layers.find(({ run }) => run === scene.selectedRun) ?? layers[0];
  if (!layer) return null;
  const main = layer.traces.filter(({ role }) => role !== "twin" && role !== "smooth");
  const traces = main.length ? main : layer.traces;
  const stops = [...layer.pins.map(({ x }) => x), ...traces.flatMap(({ line }) => line.x)].filter(
    (x) => inWindow(scene, { x }),
  );
  const direction = Math.sign(stride);
  const start = from ?? (stride > 0 ? window[0] - 2e-12 * window[1] : window[1] * (1 + 2e-12));
  const ahead = stops.filter((x) => (x - start - stride) * direction >= 0 && x !== from);
  const x =
    cheapest(ahead, (stop) => stop * direction) ?? cheapest(stops, (stop) => -stop * direction);
  if (x === null) return null;
  const points = traces.map((trace) => read(kind, layer, trace, x, null));
  const point = points.findLast((one) => one.x === x) ?? null;
  return hoverOn(kind, layer, point, layer.pins.findLast((pin) => pin.x === x) ?? null);
}
