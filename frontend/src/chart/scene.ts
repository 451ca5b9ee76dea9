/** All that one chart shows, and where things lie on it. */

import type { CheckpointKey, Range } from "../data/source";
import type { Theme } from "../theme";
import type { ChartKind, Layer, Pin } from "./layers";
import type { Scale } from "./scale";

export interface Scene {
  kind: ChartKind;
  /** Ranked, the best first. */
  layers: Layer[];
  window: Range;
  unit: string;
  scale: Scale | null;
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
}

export function areaOf({ window: [from, to], scale }: Scene, width: number, height: number): Area {
  return {
    width,
    height,
    x: (value) => ((value - from) / (to - from)) * width,
    y: (value) => (value === null || !scale ? height : (1 - scale.fraction(value)) * height),
  };
}

export function inWindow({ window }: Scene, { x }: { x: number }): boolean {
  return x >= window[0] && x <= window[1];
}

export function isSelected({ selected }: Scene, { checkpoint }: Pin): boolean {
  return checkpoint.id === selected?.id && checkpoint.run === selected.run;
}

/** With more runs than this, only the selected and the hovered one show more than their line. */
const DETAILED_RUNS = 8;

export function isCrowded(scene: Scene): boolean {
  return scene.layers.length > DETAILED_RUNS;
}
