/** The scales and ticks of every chart. A log scale has a place for 0. */

import { ticks } from "d3-array";
import { type ScaleContinuousNumeric, scaleLinear, scaleLog, scaleSymlog } from "d3-scale";
import type { Range } from "../data/source";

/** The lowest and the highest of the values that a scale has to hold. */
export interface Bounds {
  low: number;
  high: number;
  /** The smallest magnitude that is not 0, where a log scale ends. */
  least: number;
}

/** A chart's y scale, which converts between values and heights. */
export interface Scale {
  /** Returns a value's height: 0 at the bottom of the chart, and 1 at its top. */
  fraction(value: number): number;
  /** The inverse of `fraction`. */
  value(fraction: number): number;
  /** The values at the frame's edges. */
  bottom: number;
  top: number;
  ticks(count: number): number[];
}

/** The share of the height that stays empty at either edge. */
const MARGIN = 0.06;
/** A log axis that spans less than this factor gets linear ticks. Chosen by eye. */
const NEARLY_LINEAR = 4;

/** Returns a linear or a log scale that holds the bounds, with a margin at either edge. */
export function scaleFor({ low, high, least }: Bounds, log: boolean): Scale {
  if (low === high) {
    const room = Math.abs(low) / 2;
    return linearScale(room ? [low - room, high + room] : [0, 1]);
  }
  const size = Math.max(high, -low);
  return log ? logScale([low, high], least <= size ? least : size / 10) : linearScale([low, high]);
}

function withMargins(scale: ScaleContinuousNumeric<number, number>) {
  scale.range([MARGIN, 1 - MARGIN]);
  return { fraction: scale, value: scale.invert, bottom: scale.invert(0), top: scale.invert(1) };
}

export function linearScale(range: Range): Scale {
  const frame = withMargins(scaleLinear().domain(range));
  return { ...frame, ticks: (count) => ticks(frame.bottom, frame.top, count) };
}

/** Returns about `count` round values for a log axis between two positive values. */
export function logTicks([low, high]: Range, count: number): number[] {
  if (high < NEARLY_LINEAR * low) return ticks(low, high, count);
  const scale = scaleLog().domain([low, high]);
  // d3 offers every multiple of a power of ten, and leaves blank the labels that have no room.
  return scale.ticks(count).filter(scale.tickFormat(count, "e"));
}

/**
 * Returns a log scale whose decades run outwards from `least`, for either sign. Where 0 is in
 * range, it lies a short gap from `least`.
 */
function logScale([low, high]: Range, least: number): Scale {
  const hasZero = low <= 0 && high >= 0;
  const decades = Math.log10(Math.max(high, -low) / least);
  const decadesToZero = hasZero ? Math.max(decades / 7, 0.2) : 12;
  const constant = least / 10 ** decadesToZero;
  const frame = withMargins(scaleSymlog().constant(constant).domain([low, high]));
  const signs = [-1, 1].filter((sign) => sign * low > 0 || sign * high > 0);
  const outermost = Math.max(frame.top, -frame.bottom);
  const innermost = hasZero ? least * 0.9 : Math.min(Math.abs(frame.bottom), Math.abs(frame.top));
  return {
    ...frame,
    ticks: (count) =>
      logTicks([innermost, outermost], count / signs.length)
        .flatMap((size) => signs.map((sign) => sign * size))
        .concat(hasZero ? [0] : [])
        .filter((tick) => tick >= frame.bottom && tick <= frame.top)
        .sort((a, b) => a - b),
  };
}

/** Returns about `count` round places on an x axis: whole steps, or hours, minutes or seconds. */
export function xTicks([from, to]: Range, unit: string, count: number): number[] {
  if (unit === "epoch") return ticks(from, to, count);
  if (unit !== "time") return ticks(from, to, Math.min(count, to - from));
  const seconds = [3600, 60].find((length) => (to - from) / count > 0.75 * length) ?? 1;
  return ticks(from / seconds, to / seconds, count).map((tick) => tick * seconds);
}
