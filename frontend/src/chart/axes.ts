/** A chart's grid and tick labels, and the room that they take. */

import { formatTicks, formatXTicks } from "../format";
import { FONT } from "../theme";
import { xTicks } from "./scale";
import type { Area, Scene } from "./scene";

/**
 * The pixels around the plotting area. `labels` replaces `bottom` under a chart that labels its x
 * axis. The left margin depends on the y labels; see `leftMargin`.
 */
export const MARGIN = { top: 18, right: 24, bottom: 8, labels: 26 };

const Y_TICKS = 5;
/** The rough distance in pixels between two labels of the x axis. */
const X_SPACING = 100;
const DIGIT_WIDTH = 6.6;
const GAP = 8;

const yTicks = ({ scale }: Scene) => scale?.ticks(Y_TICKS) ?? [];

/** Returns a left margin that fits the longest y label of these charts, so that they line up. */
export function leftMargin(scenes: Scene[]): number {
  const lengths = scenes.flatMap((scene) => formatTicks(yTicks(scene))).map(({ length }) => length);
  return Math.ceil(Math.max(6, ...lengths) * DIGIT_WIDTH) + 2 * GAP;
}

/** Paints a chart's grid and its y labels, and its x labels too if it is `labelled`. */
export function paintAxes(
  context: CanvasRenderingContext2D,
  area: Area,
  scene: Scene,
  labelled: boolean,
): void {
  const [xs, ys] = [xTicks(scene.window, scene.unit, area.width / X_SPACING), yTicks(scene)];
  context.fillStyle = scene.theme.grid;
  for (const x of xs) context.fillRect(Math.round(area.x(x)), 0, 1, area.height);
  for (const y of ys) context.fillRect(0, Math.round(area.y(y)), area.width, 1);

  context.font = `11px ${FONT}`;
  context.fillStyle = scene.theme.muted;
  context.textBaseline = "middle";
  context.textAlign = "center";
  for (const [index, text] of labelled ? formatXTicks(xs, scene.unit).entries() : []) {
    context.fillText(text, area.x(xs[index] ?? 0), area.height + 2 * GAP);
  }
  context.textAlign = "right";
  for (const [index, text] of formatTicks(ys).entries()) {
    context.fillText(text, -GAP, area.y(ys[index] ?? 0));
  }
}
