/** The y scale of a chart. Nothing is clipped, and a log scale has a place for 0. */

import type { Range } from "../data/source";
import type { Layer } from "./layers";

export interface Scale {
  /** 0 at the bottom of the chart, 1 at its top. */
  fraction(value: number): number;
  ticks(count: number): number[];
}

const MARGIN = 0.06;

/** Calls `visit` with each value in the window, and with the ends of lines that leave it. */
function visitLine(x: number[], y: (number | null)[], window: Range, visit: (y: number) => void) {
  for (let i = 0; i < x.length; i++) {
    const value = y[i];
    const reaches = (x[i + 1] ?? x[i] ?? 0) >= window[0] && (x[i - 1] ?? x[i] ?? 0) <= window[1];
    if (reaches && typeof value === "number") visit(value);
  }
}

/** Null when the window holds no finite value. */
export function scaleFor(layers: Layer[], window: Range, log: boolean): Scale | null {
  let [low, high, least] = [Infinity, -Infinity, Infinity];
  const visit = (value: number) => {
    low = Math.min(low, value);
    high = Math.max(high, value);
    if (value !== 0) least = Math.min(least, Math.abs(value));
  };
  for (const { traces, band } of layers) {
    for (const { line } of traces) visitLine(line.x, line.y, window, visit);
    for (const edge of band ? [band.low, band.high] : []) {
      visitLine(band?.x ?? [], edge, window, visit);
    }
  }
  if (low > high) return null;
  if (low === high) {
    const room = Math.abs(low) / 2;
    return room ? linearScale(low - room, high + room) : linearScale(0, 1);
  }
  return log ? logScale(low, high, least) : linearScale(low, high);
}

function fractionBetween(low: number, high: number, forward: (value: number) => number) {
  const [bottom, top] = [forward(low), forward(high)];
  return (value: number) =>
    MARGIN + ((1 - 2 * MARGIN) * (forward(value) - bottom)) / (top - bottom);
}

/** Multiples of 1, 2 or 5 times a power of ten that cover the range and its margins. */
function roundTicks(low: number, high: number, count: number): number[] {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: count + 3 }, (_, index) => (first + index) * step);
}

function onChart(ticks: number[], fraction: Scale["fraction"]): number[] {
  return ticks.filter((tick) => fraction(tick) >= 0 && fraction(tick) <= 1);
}

function linearScale(low: number, high: number): Scale {
  const fraction = fractionBetween(low, high, (value) => value);
  return { fraction, ticks: (count) => onChart(roundTicks(low, high, count), fraction) };
}

/** The ticks within a decade, from the most to the fewest. */
const LOG_FACTORS = [
  [1, 1.5, 2, 3, 5, 7],
  [1, 2, 5],
  [1, 3],
];

/** Decades from `least` outwards on both sides, with 0 a short gap below them. */
function logScale(low: number, high: number, least: number): Scale {
  const bottom = Math.log10(least);
  const top = Math.log10(Math.max(high, -low));
  const floor = bottom - Math.max((top - bottom) / 7, 0.2);
  const fraction = fractionBetween(low, high, (value) =>
    value === 0 ? 0 : Math.sign(value) * Math.max(Math.log10(Math.abs(value)) - floor, 0),
  );
  const hasZero = low <= 0 && high >= 0;

  function ticks(count: number): number[] {
    const decades = (top - bottom) * (low < 0 && high > 0 ? 2 : 1);
    const factors = LOG_FACTORS.find(({ length }) => decades * length <= count + 1) ?? [1];
    const stride = Math.max(1, Math.ceil(decades / (count + 1)));
    const nearlyLinear = decades < 0.6;
    const sizes = nearlyLinear ? roundTicks(least, 10 ** top, count) : [];
    for (
      let power = Math.floor(top + 0.05);
      !nearlyLinear && power >= bottom - 1;
      power -= stride
    ) {
      sizes.push(...factors.map((factor) => factor * 10 ** power));
    }
    const clear = sizes.filter((size) => Math.log10(size) > (floor + 2 * bottom) / 3);
    const signed = clear
      .flatMap((size) => [size, -size])
      .filter((tick) => tick * low > 0 || tick * high > 0);
    return onChart([...new Set([...signed, ...(hasZero ? [0] : [])])], fraction).sort(
      (a, b) => a - b,
    );
  }
  return { fraction, ticks };
}
