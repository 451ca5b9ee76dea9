/** The y scale of a chart. A log scale has a place for 0. */

import type { Bounds } from "./framing";

export interface Scale {
  /** 0 at the bottom of the chart, 1 at its top. */
  fraction(value: number): number;
  /** The inverse of `fraction`. */
  value(fraction: number): number;
  /** The values at the frame's edges. */
  bottom: number;
  top: number;
  ticks(count: number): number[];
}

const MARGIN = 0.06;

export function scaleFor({ low, high, least }: Bounds, log: boolean): Scale {
  if (low === high) {
    const room = Math.abs(low) / 2;
    return room ? linearScale(low - room, high + room) : linearScale(0, 1);
  }
  const size = Math.max(high, -low);
  return log ? logScale(low, high, least <= size ? least : size / 10) : linearScale(low, high);
}

type Transform = (value: number) => number;

function between(low: number, high: number, forward: Transform, back: Transform) {
  const start = forward(low);
  const gain = (1 - 2 * MARGIN) / (forward(high) - start);
  const fraction: Transform = (value) => MARGIN + (forward(value) - start) * gain;
  const value: Transform = (share) => back(start + (share - MARGIN) / gain);
  return { fraction, value, bottom: value(0), top: value(1) };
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
  const scale = between(low, high, Number, Number);
  return { ...scale, ticks: (count) => onChart(roundTicks(low, high, count), scale.fraction) };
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
  const scale = between(
    low,
    high,
    (value) => Math.sign(value) * Math.max(Math.log10(Math.abs(value)) - floor, 0),
    (place) => Math.sign(place) * 10 ** (Math.abs(place) + floor),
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
    return onChart([...new Set([...signed, ...(hasZero ? [0] : [])])], scale.fraction).sort(
      (a, b) => a - b,
    );
  }
  return { ...scale, ticks };
}
