/** Everything the user chose, and its form in a link. */

import { useCallback, useEffect, useState } from "preact/hooks";
import type { Query, Range } from "../data/source";
import { onLinkChange, readLink, writeLink } from "../host/page";
import type { Axis, SnippetKind } from "../types";

export interface View extends Query {
  axis: Axis;
  logMetric: boolean;
  /** Whether the rate's scale is log. Null makes it so where runs would flatten each other. */
  logRate: boolean | null;
  logExtra: boolean | null;
  /** Whether the charts hold every value, and not only those that tell the runs apart. */
  showAll: boolean;
  /** Whether the training twin of the metric is drawn. Null leaves that to the dashboard. */
  twin: boolean | null;
  /**
   * The training curve's smoothing, one of `SMOOTHINGS`. Null takes the one that suits the logs.
   */
  smoothing: number | null;
  /** The metric of one more chart. */
  extra: string | null;
  filter: string;
  /**
   * Which runs are checked, apart from those in `on` and `off`. "only" is like "none", but becomes
   * "top" when the filter changes.
   */
  checked: "top" | "all" | "none" | "only";
  on: string[];
  off: string[];
  /** The selected run; null follows the tab's top line. */
  run: string | null;
  /** The selected checkpoint's id; null is the selected run's best. */
  checkpoint: string | null;
  /** A selected point of the metric that has no checkpoint. */
  unsaved: [step: number, epoch: number | null] | null;
  snippet: SnippetKind;
  /** The parameter groups that are drawn as lines on top of a band. */
  groups: string[];
  /** The zoomed ranges: of x under a stack's id, and of y under `yZoomKey`. */
  zoom: Record<string, Range>;
}

/**
 * The weights that the smoothing slider offers. _analysis/smoothing.py has the same, for reports.
 */
export const SMOOTHINGS = [0, 0.6, 0.9, 0.99, 0.999, 0.9999];

export type Update = (change: Partial<View>) => void;

/** One of the view's fields in a link: its value when absent, and how its text is read. */
interface Field<T> {
  initial: T;
  /** Reads the value, or gives undefined for text that is none: links get edited and cut short. */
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

const flag = <T extends boolean | null>(initial: T) =>
  json<T | boolean>(initial, (value) => typeof value === "boolean");
const names = json<string[]>(
  [],
  (value) => Array.isArray(value) && value.every((name) => typeof name === "string"),
);

const FIELDS: { [Key in keyof View]: Field<View[Key]> } = {
  metric: text(null),
  mode: oneOf(null, "min", "max"),
  rate: text(null),
  axis: oneOf("step", "epoch", "time"),
  logMetric: flag(false),
  logRate: flag(null),
  logExtra: flag(null),
  showAll: flag(false),
  twin: flag(null),
  smoothing: json<number | null>(null, (value) => SMOOTHINGS.some((one) => one === value)),
  extra: text(null),
  filter: text(""),
  checked: oneOf("top", "all", "none", "only"),
  on: names,
  off: names,
  run: text(null),
  checkpoint: text(null),
  unsaved: json<View["unsaved"]>(
    null,
    (value) =>
      Array.isArray(value) &&
      value.length === 2 &&
      Number.isFinite(value[0]) &&
      Number.isFinite(value[1] ?? 0),
  ),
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
  const chosen = KEYS.filter((key) => spell(view[key]) !== spell(FIELDS[key].initial));
  return new URLSearchParams(chosen.map((key) => [key, spell(view[key])]));
}

/**
 * Applies a change to the view, and undoes the choices that it outdates. A zoom, for one, belongs
 * to the curves that it was made on.
 */
function changed(view: View, change: Partial<View>): View {
  const anew = (["filter", "metric", "mode", "rate", "axis"] as const).some((key) => key in change);
  const zooms = Object.entries(anew ? {} : view.zoom);
  const zoom =
    "extra" in change || anew
      ? Object.fromEntries(zooms.filter(([key]) => !key.endsWith(" extra")))
      : view.zoom;
  const unsaved = "run" in change || "metric" in change ? null : view.unsaved;
  const alone = "filter" in change && view.checked === "only";
  return { ...view, ...(alone && { checked: "top", on: [] }), zoom, unsaved, ...change };
}

/** Returns the view and a function that changes it. The view and the page's link stay equal. */
export function useView(): [View, Update] {
  const [view, setView] = useState(fromLink);
  useEffect(() => onLinkChange(() => setView(fromLink())), []);
  useEffect(() => writeLink(toLink(view)), [view]);
  return [view, useCallback((change) => setView((old) => changed(old, change)), [])];
}
