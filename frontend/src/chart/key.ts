/** The key to a chart's strokes and markers, for its legend and for the PNG. */

import type { Theme } from "../theme";
import { boundsOf } from "./framing";
import { at, exitGlyph, flagGlyph, pinGlyph, star } from "./glyphs";
import { type Layer, lookOf, type Role } from "./layers";
import { ABANDONED_ALPHA, STROKES } from "./paint";
import { drawnTraces, isCrowded, isDetailed, type Scene } from "./scene";

export interface KeyEntry {
  text: string;
  /** Draws the symbol around the origin, within `SYMBOL_SIZE`. */
  draw(context: CanvasRenderingContext2D): void;
}

export const SYMBOL_SIZE = 16;

/** Returns a function that draws a short sample of a line of this role. */
function stroke(theme: Theme, role: Role, alpha = STROKES[role].alpha): KeyEntry["draw"] {
  return (context) => {
    context.globalAlpha = alpha;
    context.strokeStyle = theme.muted;
    context.lineWidth = STROKES[role].width;
    context.setLineDash(STROKES[role].dash.map((length) => length * 0.6));
    context.stroke(new Path2D("M-8 0h16"));
  };
}

/** Whether a line of these runs goes above or below the chart's frame. */
function leavesFrame(scene: Scene, layers: Layer[]): boolean {
  const drawn = layers.map((layer) => ({ ...layer, traces: drawnTraces(scene, layer) }));
  const { scale } = scene;
  const bounds = boundsOf(drawn, scene.window);
  return (
    bounds !== null && scale !== null && (bounds.low < scale.bottom || bounds.high > scale.top)
  );
}

/** Returns a key entry for each kind of stroke and marker that the chart shows now. */
export function keyOf(scene: Scene): KeyEntry[] {
  const { theme, kind } = scene;
  const { muted } = theme;
  const layers = scene.layers.filter((layer) => !isCrowded(scene) || isDetailed(scene, layer));
  const traces = layers.flatMap((layer) => drawnTraces(scene, layer));
  const find = (role: Role) => traces.find((trace) => trace.role === role);
  const [twin, smooth] = [find("twin"), find("smooth")];
  const looks = new Set(layers.flatMap(({ pins }) => pins.map(lookOf)));
  const flags = new Set(layers.flatMap((layer) => layer.flags.map((flag) => flag.kind)));
  const entries: [shown: unknown, text: string, draw: KeyEntry["draw"]][] = [
    [twin && !smooth, `${twin?.label} (training)`, stroke(theme, "twin")],
    [smooth, `${smooth?.label} (smoothed)`, stroke(theme, "smooth")],
    [
      kind === "metric" && traces.some(({ line }) => line.abandoned),
      "abandoned",
      stroke(theme, "metric", ABANDONED_ALPHA),
    ],
    [find("plan"), "plan", stroke(theme, "plan")],
    [find("group"), "another group", stroke(theme, "group")],
    [
      layers.some(({ band }) => band),
      "other groups",
      (context) => {
        context.fillStyle = `${muted}38`;
        context.fillRect(-8, -4.5, 16, 9);
      },
    ],
    [layers.some(({ best }) => best), "best", (context) => star(context, 7, muted, theme.surface)],
    [
      leavesFrame(scene, layers),
      "off the chart",
      (context) => at(context, 0, -4, () => exitGlyph(context, -1, muted, theme)),
    ],
  ];
  return [
    ...entries.filter(([shown]) => shown).map(([, text, draw]) => ({ text, draw })),
    ...[...looks]
      .sort()
      .reverse()
      .map(
        (look): KeyEntry => ({
          text: look,
          draw: (context) => pinGlyph(context, look, muted, theme),
        }),
      ),
    ...[...flags].map(
      (flag): KeyEntry => ({
        text: flag.replace("early-", "early "),
        draw: (context) => flagGlyph(context, flag, muted, theme),
      }),
    ),
  ];
}
