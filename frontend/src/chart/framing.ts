/** Decides which values a chart's frame holds. What lies outside is marked at its edge. */

import type { Range } from "../data/source";
import type { Mode } from "../types";
import type { Layer, Role } from "./layers";
import { LEADERS } from "./scene";

/** Calls `visit` with each value in the window, and with the ends of lines that leave it. */
function visitLine(x: number[], y: (number | null)[], window: Range, visit: (y: number) => void) {
  for (let i = 0; i < x.length; i++) {
    const value = y[i];
    const reaches = (x[i + 1] ?? x[i] ?? 0) >= window[0] && (x[i - 1] ?? x[i] ?? 0) <= window[1];
    if (reaches && typeof value === "number") visit(value);
  }
}

export interface Bounds {
  low: number;
  high: number;
  /** The smallest size that is not 0, where a log scale ends. */
  least: number;
}

/** Of all values in the window; null when none is finite. */
export function boundsOf(layers: Layer[], window: Range, roles?: Role[]): Bounds | null {
  let [low, high, least] = [Infinity, -Infinity, Infinity];
  const visit = (value: number) => {
    if (value < low) low = value;
    if (value > high) high = value;
    if (value !== 0 && Math.abs(value) < least) least = Math.abs(value);
  };
  for (const { traces, band } of layers) {
    for (const { line, role } of traces) {
      if (!roles || roles.includes(role)) visitLine(line.x, line.y, window, visit);
    }
    for (const edge of band ? [band.low, band.high] : []) {
      visitLine(band?.x ?? [], edge, window, visit);
    }
  }
  return low > high ? null : { low, high, least };
}

/** Of an even number, the lower: of two runs, the one that did not diverge. */
function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[(values.length - 1) >> 1] ?? 0;
}

/** A value this many times its run's first one, or worse, is no part of that run's usual range. */
const DIVERGED = 4;

/** A run's values as costs, where lower is better: its best, and how far the others lie from it. */
function spreadOf({ run, traces }: Layer, window: Range, sign: number) {
  const costs: number[] = [];
  for (const { line, role } of traces) {
    if (role === "metric") visitLine(line.x, line.y, window, (value) => costs.push(sign * value));
  }
  const [first = 0] = costs;
  const limit = first + (DIVERGED - 1) * (Math.abs(first) || Infinity);
  const sorted = Float64Array.from(costs.filter((cost) => cost <= limit)).sort();
  const at = (share: number) => sorted[Math.round(share * (sorted.length - 1))] ?? 0;
  return sorted.length ? { run, best: at(0), half: at(0.5), most: at(0.8), worst: at(1) } : [];
}

/**
 * From the best value to where the leading runs spend most of their time. That leaves out the first
 * epochs and the runs that diverged. Null where all values fit about as well.
 */
export function nearBest(
  layers: Layer[],
  window: Range,
  mode: Mode,
  selectedRun: string | null,
): Range | null {
  const sign = mode === "min" ? 1 : -1;
  const runs = layers.flatMap((layer) => spreadOf(layer, window, sign));
  const all = boundsOf(layers, window);
  if (!runs.length || !all) return null;
  const [bestOfAll, worstOfAll] = sign > 0 ? [all.low, all.high] : [-all.high, -all.low];
  const leaders = runs.sort((a, b) => a.best - b.best).slice(0, LEADERS);
  const best = leaders[0]?.best ?? 0;
  const typical = (key: "half" | "most" | "worst") => median(leaders.map((run) => run[key])) - best;
  const course = Math.max(3 * typical("half"), 1.25 * typical("most"));
  // The leaders' bests get an eighth of the height, as long as half of their course still shows.
  const gaps = runs.length > 1 ? 8 * ((leaders.at(-1)?.best ?? 0) - best) : Infinity;
  const usual =
    Math.min(course, Math.max(gaps, 1.25 * typical("half"))) ||
    typical("worst") ||
    Math.abs(best) / 10;
  if (!usual) return null;

  // Runs that are merely worse stay in the frame, and so does the one that the user picked.
  const near = Math.max(1.5 * usual, Math.abs(best) / 2);
  const held = runs.filter((run) => run.best - best <= near || run.run === selectedRun);
  const reach = Math.max(usual, ...held.map((run) => 1.15 * (run.best - best)));
  const far = worstOfAll - best <= 2 * reach ? worstOfAll : best + reach;
  // A training curve often runs on towards 0. Between several runs, that would hide their gaps.
  const room = (far - best) * (runs.length > 1 ? 0.6 : 3);
  const smooth = boundsOf(layers, window, ["smooth"]) ?? all;
  const ends = [bestOfAll, Math.min(sign > 0 ? smooth.low : -smooth.high, best)];
  const close = ends.find((end) => best - end <= room) ?? best - (far - best) / 20;
  if (close === bestOfAll && far === worstOfAll) return null;
  return sign > 0 ? [close, far] : [-far, -close];
}

/** Runs whose highest values differ by more than this would flatten each other on a linear scale. */
const MANY_TIMES = 30;

/** The lowest of the runs' peaks, if they lie so far apart that the chart needs a log scale. */
export function lowestOfFarPeaks(layers: Layer[]): number | null {
  const bounds = layers.flatMap((layer) => boundsOf([layer], [-Infinity, Infinity]) ?? []);
  const peaks = bounds.map(({ high }) => high).filter((peak) => peak > 0);
  const lowest = Math.min(...peaks);
  const far = Math.max(...peaks) > MANY_TIMES * lowest && bounds.every(({ low }) => low >= 0);
  return far ? lowest : null;
}
