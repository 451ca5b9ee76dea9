/** Writes numbers as text, so that a small number never reads as 0. */

import type { Axis, Value } from "./types";

export const NONE = "–";

/** Rounds to significant digits, with an exponent below `exponentBelow` and from ten million. */
function significant(value: number, digits: number, exponentBelow: number): string {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  if (size === 0 || (size >= exponentBelow && size < 1e7)) return String(rounded);
  return rounded.toExponential().replace("e+", "e");
}

/** Writes a metric's value to five digits, or a dash if there is none. */
export function formatValue(value: Value | null | undefined): string {
  if (typeof value !== "number") return value ?? NONE;
  if (Math.abs(value) >= 1e5 && Math.abs(value) < 1e12) return formatCount(Math.round(value));
  const text = significant(value, 5, 1e-3);
  // Trailing zeros keep a column of scores aligned.
  return text.includes(".") && !text.includes("e") ? value.toPrecision(5) : text;
}

/** Writes a rate to four digits, as "0.05" or "2.5e-4", or a dash if there is none. */
export function formatRate(rate: Value | null | undefined): string {
  return typeof rate === "number" ? significant(rate, 4, 0.01) : (rate ?? NONE);
}

/** Writes a y axis's labels in one notation, with as many digits as tell them apart. */
export function formatTicks(ticks: number[]): string[] {
  const sizes = ticks.map(Math.abs).filter(Boolean);
  const exponents =
    Math.min(...sizes) < 1e-3 || Math.max(...sizes) < 0.01 || Math.max(...sizes) >= 1e7;
  return ticks.map((tick) => significant(tick, 12, exponents ? Infinity : 0));
}

const counts = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });

export function formatCount(count: number | null): string {
  return count === null ? NONE : counts.format(count);
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatBytes(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

function formatDuration(seconds: number): string {
  if (Math.abs(seconds) < 60) return `${Number(seconds.toFixed(3))}s`;
  const whole = Math.round(seconds);
  const parts = { h: Math.floor(whole / 3600), m: Math.floor(whole / 60) % 60, s: whole % 60 };
  return Object.entries(parts)
    .flatMap(([unit, amount]) => (amount ? `${amount}${unit}` : []))
    .join(" ");
}

/** Writes a position on an x axis, without the axis's name. */
export function formatX(x: number, unit: Axis | string): string {
  if (unit === "time") return formatDuration(x);
  if (unit === "step") return formatCount(Math.round(x));
  // The step after epoch 30 must not read as epoch 30.
  const gap = Math.abs(x - Math.round(x));
  const digits = gap > 1e-9 ? Math.max(2, Math.ceil(-Math.log10(gap))) : 0;
  return x.toLocaleString("en-US", { maximumFractionDigits: digits });
}

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 9 });

/** Writes an x axis's labels. Long round counts are shortened, as in "250k". */
export function formatXTicks(ticks: number[], unit: Axis | string): string[] {
  const round = ticks.every((tick) => tick % 1000 === 0) && (ticks.at(-1) ?? 0) >= 10_000;
  return ticks.map((tick) => {
    if (unit === "time") return formatDuration(tick);
    return round
      ? compact.format(tick).replace("K", "k")
      : tick.toLocaleString("en-US", { maximumFractionDigits: 4 });
  });
}

/** Writes "epoch 7 · step 112", or the step alone where the epoch is not known. */
export function formatPlace({ epoch, step }: { epoch: number | null; step: number }): string {
  return `${epoch === null ? "" : `epoch ${formatCount(epoch)} · `}step ${formatCount(step)}`;
}

/** Names the parameter groups that share a line: "head, body", or "head +5" for many. */
export function groupLabel(groups: string[]): string {
  return groups.length > 2 ? `${groups[0]} +${groups.length - 1}` : groups.join(", ");
}
