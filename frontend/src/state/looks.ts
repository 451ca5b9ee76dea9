/** Tells runs apart: by colour, and by the parts of their names that differ. */

import type { RunSummary } from "../types";

/**
 * Each run's index into a palette of `size`. A run keeps the colour that the server gave it, unless
 * it is among the first of `ranked` and a better one has the same.
 */
export function distinctColors(ranked: RunSummary[], size: number): Map<string, number> {
  const leaders = ranked.slice(0, size);
  const wanted = leaders.map(({ color }) => color % size);
  const free = Array.from({ length: size }, (_, index) => index).filter((i) => !wanted.includes(i));
  return new Map(
    leaders.map(({ name, color }, rank) => [
      name,
      (wanted.indexOf(color % size) === rank ? color : free.shift()) ?? color,
    ]),
  );
}

/** A name up to this long fits everywhere. */
const SHORT = 28;

/** Long labels without the words that all of them share. */
export function shortLabels(runs: RunSummary[]): Map<string, string> {
  const split = runs.map(({ label }) => label.split(/(?<=[/,_ ]|-(?![\d.]))/));
  const shared = split.reduce(
    (kept, words) => kept.filter((word) => words.includes(word)),
    split[0] ?? [],
  );
  const short = split.map((words) =>
    words
      .map((word) => (shared.includes(word) ? "…" : word))
      .join("")
      .replace(/[/,_ -]?…+/g, "…"),
  );
  const usable = runs.length > 1 && new Set(short).size === runs.length;
  return new Map(
    runs.map(({ name, label }, index) => [
      name,
      (usable && label.length > SHORT && short[index]) || label,
    ]),
  );
}
