/** Decides which values a chart's frame holds. What lies outside is marked at its edge. */

import { extent, max, quantile } from "d3-array";
import type { Range } from "../data/source";
import type { Mode } from "../types";
import { indexesIn, type Layer, type Role } from "./layers";
import type { Bounds } from "./scale";
import { LEADERS } from "./scene";

/** Calls `visit` with each value in the window, and with the ends of lines that leave it. */
function visitLine(x: number[], y: (number | null)[], window: Range, visit: (y: number) => void) {
  if ((x.at(-1) ?? -Infinity) < window[0] || (x[0] ?? Infinity) > window[1]) return;
  const [start, end] = indexesIn(x, window);
  for (let i = start; i < end; i++) {
    const value = y[i];
    if (typeof value === "number") visit(value);
  }
}

/**
 * Returns the bounds of the values in the window, or null when none is finite. With `roles`, the
 * lines of other roles are left out.
 */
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

/** A value this many times its run's first one, or worse, is not framed. Chosen by eye. */
const DIVERGED = 4;
/**
 * A run is not framed if it trails the best this many times further than the run before it does,
 * since it would flatten the leaders. Chosen by eye.
 */
const OUTCLASSED = 8;
/** The leaders' bests get at least one part in this many of the frame. Chosen by eye. */
const LEADERS_PART = 4;

/** The values of one of a run's curves in the window, as sorted costs: lower is better. */
interface Course {
  layer: Layer;
  best: number;
  costs: Float64Array;
}

/**
 * Collects the values of a run's lines of one role, without those where it diverged. `sign` is -1
 * where higher is better. Null if the window has none.
 */
function courseOf(layer: Layer, window: Range, sign: number, wanted: Role): Course | null {
  const all: number[] = [];
  for (const { line, role } of layer.traces) {
    if (role === wanted) visitLine(line.x, line.y, window, (value) => all.push(sign * value));
  }
  const [first = 0] = all;
  const limit = first + (DIVERGED - 1) * (Math.abs(first) || Infinity);
  const costs = Float64Array.from(all.filter((cost) => cost <= limit)).sort();
  return costs[0] === undefined ? null : { layer, best: costs[0], costs };
}

/**
 * Returns how far the frame should reach from the best cost. It goes by differences alone, so that
 * a loss near 0, a loss near 3 and an accuracy near 1 are framed alike. Its factors were chosen by
 * eye.
 */
function reachOf(ranked: Course[]): number {
  const living = ranked.filter(({ layer }) => !layer.dead);
  const leaders = (living.length ? living : ranked).slice(0, LEADERS);
  const best = ranked[0]?.best ?? 0;
  /** How far from its own best the typical leader stays for this share of its course. */
  const within = (share: number) =>
    quantile(leaders, 0.5, (run) => (quantile(run.costs, share) ?? 0) - run.best) ?? 0;
  const course = Math.max(3 * within(0.5), 1.25 * within(0.8)) || within(1);

  let gap = 0;
  for (const run of leaders) {
    if (gap && run.best - best > Math.max(OUTCLASSED * gap, course)) break;
    gap = run.best - best;
  }
  if (!gap) return course;
  // However close the leaders are, the part of their course nearest to the best still shows.
  const apart = Math.max(LEADERS_PART * gap, gap + within(0.25));
  return Math.max(Math.min(course, apart), 1.15 * gap);
}

/**
 * Returns the range of values near the best, which tells the leading runs apart. That leaves out
 * the first epochs and the runs that trail far behind, except `pickedRun`. Null where all values
 * fit about as well.
 */
export function nearBest(
  layers: Layer[],
  window: Range,
  mode: Mode,
  pickedRun: string | null,
): Range | null {
  const sign = mode === "min" ? 1 : -1;
  const runs = layers.flatMap((layer) => courseOf(layer, window, sign, "metric") ?? []);
  const ranked = runs.sort((a, b) => a.best - b.best);
  const all = boundsOf(layers, window);
  if (!ranked[0] || !all) return null;
  const { best } = ranked[0];
  const picked = ranked.find(({ layer }) => layer.run === pickedRun) ?? ranked[0];
  // A noisy training curve gets room as well, since the frame would cut it to bits.
  const smoothed = courseOf(ranked[0].layer, window, sign, "smooth");
  const noise = smoothed ? 1.25 * ((quantile(smoothed.costs, 0.8) ?? best) - best) : 0;
  const reach = Math.max(reachOf(ranked), 1.15 * (picked.best - best), noise);
  if (!reach) return null;

  const [bestOfAll, worstOfAll] = sign > 0 ? [all.low, all.high] : [-all.high, -all.low];
  const far = worstOfAll - best <= 2 * reach ? worstOfAll : best + reach;
  // A training curve often runs on towards 0. Between several runs, that would hide their gaps.
  const room = (far - best) * (runs.length > 1 ? 0.6 : 3);
  const smooth = boundsOf(layers, window, ["smooth"]) ?? all;
  const ends = [bestOfAll, Math.min(sign > 0 ? smooth.low : -smooth.high, best)];
  const close = ends.find((end) => best - end <= room) ?? best - (far - best) / 20;
  if (close === bestOfAll && far === worstOfAll) return null;
  return sign > 0 ? [close, far] : [-far, -close];
}

/** Runs whose peaks are more than this many times apart get a log scale. Chosen by eye. */
const MANY_TIMES = 30;

/** Returns the lowest of the runs' peaks if they are far enough apart to need a log scale. */
export function lowestOfFarPeaks(layers: Layer[]): number | null {
  const bounds = layers.flatMap((layer) => boundsOf([layer], [-Infinity, Infinity]) ?? []);
  const [lowest = 0, highest = 0] = extent(bounds, ({ high }) => (high > 0 ? high : undefined));
  const hasNegative = (max(bounds, ({ low }) => -low) ?? 0) > 0;
  return highest > MANY_TIMES * lowest && !hasNegative ? lowest : null;
}
