/** Everything the user chose, and its form in a link. */

import { useCallback, useEffect, useState } from "preact/hooks";
import type { Query, Range } from "../data/source";
import { onLinkChange, readLink, writeLink } from "../host/page";
import type { Axis, SnippetKind } from "../types";

export interface View extends Query {
  axis: Axis;
  logRate: boolean;
  logMetric: boolean;
  /** Whether the training twin of the metric is drawn. */
  twin: boolean;
  filter: string;
  /** Which runs are checked, apart from those in `on` and `off`. */
  checked: "top" | "all" | "none";
  on: string[];
  off: string[];
  /** The selection. Without a run it follows the answer; without a checkpoint, the run's best. */
  run: string | null;
  checkpoint: string | null;
  snippet: SnippetKind;
  /** Groups drawn on top of a band. */
  groups: string[];
  /** By the id of a stack of charts. */
  zoom: Record<string, Range>;
}

export type Update = (change: Partial<View>) => void;

interface Field<T> {
  initial: T;
  /** Undefined for text that is no such value; links are edited by hand and get cut short. */
  parse(text: string): T | undefined;
}

function text<T extends string | null>(initial: T): Field<T | string> {
  return { initial, parse: (value) => value };
}

function oneOf<const T extends string | null>(initial: T, ...others: T[]): Field<T> {
  return { initial, parse: (value) => others.find((other) => other === value) };
}

function json<T>(initial: T, valid: (value: unknown) => boolean): Field<T> {
  return {
    initial,
    parse(value) {
      try {
        const parsed = JSON.parse(value);
        return valid(parsed) ? parsed : undefined;
      } catch {
        return undefined;
      }
    },
  };
}

function isRange(value: unknown): boolean {
  return (
    Array.isArray(value) &&
    value.length === 2 &&
    value.every(Number.isFinite) &&
    value[0] < value[1]
  );
}

const flag = (initial: boolean) => json(initial, (value) => typeof value === "boolean");
const names = json<string[]>(
  [],
  (value) => Array.isArray(value) && value.every((name) => typeof name === "string"),
);

const FIELDS: { [Key in keyof View]: Field<View[Key]> } = {
  metric: text(null),
  mode: oneOf(null, "min", "max"),
  rate: text(null),
  axis: oneOf("step", "epoch", "time"),
  logRate: flag(false),
  logMetric: flag(false),
  twin: flag(true),
  filter: text(""),
  checked: oneOf("top", "all", "none"),
  on: names,
  off: names,
  run: text(null),
  checkpoint: text(null),
  snippet: oneOf("restore", "resume", "average"),
  groups: names,
  zoom: json({}, (value) => value instanceof Object && Object.values(value).every(isRange)),
};
const KEYS = Object.keys(FIELDS) as (keyof View)[];

function fromLink(): View {
  const link = readLink();
  const entries = KEYS.map((key) => {
    const value = link.get(key);
    return [key, (value === null ? undefined : FIELDS[key].parse(value)) ?? FIELDS[key].initial];
  });
  return Object.fromEntries(entries);
}

function toLink(view: View): URLSearchParams {
  const spell = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));
  const changed = KEYS.filter((key) => spell(view[key]) !== spell(FIELDS[key].initial));
  return new URLSearchParams(changed.map((key) => [key, spell(view[key])]));
}

/** The view, kept equal to the page's link in both directions. */
export function useView(): [View, Update] {
  const [view, setView] = useState(fromLink);
  useEffect(() => onLinkChange(() => setView(fromLink())), []);
  useEffect(() => writeLink(toLink(view)), [view]);
  return [view, useCallback((change) => setView((old) => ({ ...old, ...change })), [])];
}
