/** Tells runs apart by the parts of their names that differ. */

import type { RunSummary } from "../types";

/** A label of up to this many characters fits everywhere, and is never shortened. */
const SHORT = 28;

/** Returns the runs' labels by name, the long ones with "…" for the words that all runs share. */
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
