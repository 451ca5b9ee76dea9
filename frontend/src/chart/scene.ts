/** All that one chart shows, and where things lie on it. */

import type { CheckpointKey, Range } from "../data/source";
import type { Theme } from "../theme";
import type { ChartKind, Layer, Pin, Role } from "./layers";
import type { Scale } from "./scale";

/** All that is needed to paint one chart: its runs, its ranges and the selection. */
export interface Scene {
  kind: ChartKind;
  title: string;
  /** A layer for each run, the best run first. */
  layers: Layer[];
  /** The visible range of the x axis. */
  window: Range;
  unit: string;
  /** The y scale; null when the window has no finite value. */
  scale: Scale | null;
  log: boolean;
  /** Whether the frame leaves values out until the user asks for all. */
  focusable: boolean;
  theme: Theme;
  /** The run that holds the best of all checked runs. */
  winner: string | null;
  selectedRun: string | null;
  selected: CheckpointKey | null;
}

/** The plotting area in CSS pixels, and values as pixels from its top left corner. */
export interface Area {
  width: number;
  height: number;
  x(value: number): number;
  /** Null, for no value, is the x axis. */
  y(value: number | null): number;
  /** As `y`, but at the frame's edge for a value beyond it. */
  yInFrame(value: number | null): number;
  xAt(pixel: number): number;
  yAt(pixel: number): number;
}

/** Maps a scene's window and scale onto a plotting area of this size. */
export function areaOf({ window: [from, to], scale }: Scene, width: number, height: number): Area {
  // A canvas drops a line to a point that is millions of pixels away.
  const y = (limit: number) => (value: number | null) =>
    value === null || !scale
      ? height
      : Math.max(-limit, Math.min((1 - scale.fraction(value)) * height, height + limit));
  return {
    width,
    height,
    x: (value) => ((value - from) / (to - from)) * width,
    y: y(1e5),
    yInFrame: y(0),
    xAt: (pixel) => from + (pixel / width) * (to - from),
    yAt: (pixel) => scale?.value(1 - pixel / height) ?? 0,
  };
}

export function inWindow({ window }: Scene, { x }: { x: number }): boolean {
  return x >= window[0] && x <= window[1];
}

export function isSelected({ selected }: Scene, { checkpoint }: Pin): boolean {
  return checkpoint.id === selected?.id && checkpoint.run === selected.run;
}

/** How many of the best runs decide the frame, and stand out in a crowd. Chosen by eye. */
export const LEADERS = 5;

/** More runs than this are a crowd, in which most show only their lines. Chosen by eye. */
const DETAILED_RUNS = 8;

/** Whether a run is drawn in full and on top: the selected run, and in a crowd the winner too. */
export function isDetailed(scene: Scene, { run }: Layer): boolean {
  return run === scene.selectedRun || (isCrowded(scene) && run === scene.winner);
}

export function isCrowded(scene: Scene): boolean {
  return scene.layers.length > DETAILED_RUNS;
}

/**
 * Returns the lines of a run that are drawn. A smoothed curve stands for its raw one, and in a
 * crowd only a run that is `detailed` shows more than its metric and its rates.
 */
export function drawnTraces(scene: Scene, layer: Layer, detailed = isDetailed(scene, layer)) {
  const has = (role: Role) => layer.traces.some((trace) => trace.role === role);
  const full = detailed || !isCrowded(scene);
  // A training metric has no twin, and is smoothed itself. Its star lies on the raw curve.
  const ownTwin = has("smooth") && !has("twin");
  const drawn: Partial<Record<Role, boolean>> = {
    twin: full && !has("smooth"),
    smooth: full || ownTwin,
    metric: detailed || !ownTwin,
    plan: full,
  };
  return layer.traces.filter(({ role }) => drawn[role] ?? true);
}
