/** Draws a scene on a canvas whose origin is the plotting area's corner, in CSS pixels. */

import { bisectCenter } from "d3-array";
import type { Range } from "../data/source";
import { formatValue } from "../format";
import type { Band } from "../types";
import { at, circle, exitGlyph, flagGlyph, labeller, pinGlyph, star } from "./glyphs";
import { indexesIn, type Layer, lookOf, type Role, type Trace } from "./layers";
import type { Hover, Reading } from "./probe";
import {
  type Area,
  drawnTraces,
  inWindow,
  isCrowded,
  isDetailed,
  isSelected,
  LEADERS,
  type Scene,
} from "./scene";

type Context = CanvasRenderingContext2D;

/** How each kind of line is drawn. Like the other sizes here, these were chosen by eye. */
export const STROKES: Record<Role, { width: number; alpha: number; dash: number[] }> = {
  metric: { width: 1.75, alpha: 1, dash: [] },
  twin: { width: 1.25, alpha: 0.4, dash: [] },
  smooth: { width: 1.25, alpha: 0.6, dash: [] },
  extra: { width: 1.25, alpha: 1, dash: [] },
  rate: { width: 1.75, alpha: 1, dash: [] },
  group: { width: 1.25, alpha: 1, dash: [] },
  plan: { width: 1.1, alpha: 0.75, dash: [5, 5] },
};
export const ABANDONED_ALPHA = 0.35;
/** The opacity of a band, and of a raw curve behind its average, as a share of `Theme.faintest`. */
const RAW_SHARE = 0.35;
/** Arrowheads of one line keep this many pixels apart. */
const EXIT_SPACING = 60;
/** Single updates show as stairs once they are this wide; narrower ones would only look jagged. */
const STAIR_WIDTH = 12;
/** The y of the flags, which sit in the margin above the plotting area. */
const FLAG_Y = -8;
/** Markers with fewer pixels each would bury the line, so they become ticks on the x axis. */
const PIN_SPACING = 5;

/** Begins a path along a line's points in the window, with a gap at each value that is null. */
function followTrace(context: Context, area: Area, window: Range, { line, stepped }: Trace): void {
  context.beginPath();
  let previous: number | null = null;
  const [start, end] = indexesIn(line.x, window);
  for (let i = start; i < end; i++) {
    const value = line.y[i] ?? null;
    if (value === null) {
      previous = null;
      continue;
    }
    const [x, y] = [area.x(line.x[i] ?? 0), area.y(value)];
    if (previous === null) {
      context.moveTo(x, y);
      // A point with no neighbour has no line to show it.
      if ((line.y[i + 1] ?? line.y[i - 1] ?? null) === null) context.arc(x, y, 1.5, 0, 2 * Math.PI);
    } else {
      const oneUpdate = (line.step[i] ?? 0) - (line.step[i - 1] ?? 0) === 1;
      if (stepped && oneUpdate && x - previous > STAIR_WIDTH) context.lineTo(previous, y);
      context.lineTo(x, y);
    }
    previous = x;
  }
}

function fillBand(context: Context, area: Area, { x, low, high }: Band): void {
  context.beginPath();
  for (let i = 0; i < x.length; i++) context.lineTo(area.x(x[i] ?? 0), area.y(high[i] ?? null));
  for (let i = x.length - 1; i >= 0; i--) context.lineTo(area.x(x[i] ?? 0), area.y(low[i] ?? null));
  context.fill();
}

/**
 * How much a run's lines stand out. In a crowd a run is "faint", or a "leader" if it is among the
 * best. A "bold" run stands out from all others.
 */
type Weight = "faint" | "leader" | "plain" | "bold";

const WIDTHS: Record<Weight, number> = { faint: 0, leader: 0.85, plain: 1, bold: 1.35 };

/** Returns a line's opacity. Only a raw curve behind its average may be too faint to follow. */
function opacityOf(scene: Scene, layer: Layer, trace: Trace, weight: Weight): number {
  const has = (role: Role) => layer.traces.some((other) => other.role === role);
  const raw = trace.role === "metric" && has("smooth") && !has("twin");
  if (raw) return RAW_SHARE * scene.theme.faintest;
  const inCrowd = weight === "faint" ? 1.8 / Math.sqrt(scene.layers.length) : 1;
  const own = STROKES[trace.role].alpha * (trace.line.abandoned ? ABANDONED_ALPHA : 1);
  return Math.max(own * inCrowd, scene.theme.faintest);
}

/** Paints one run's lines and its band, clipped to the plotting area. */
function paintLines(context: Context, area: Area, scene: Scene, layer: Layer, weight: Weight) {
  context.save();
  context.beginPath();
  context.rect(0, 0, area.width, area.height);
  context.clip();
  if (layer.band && (weight === "plain" || weight === "bold")) {
    context.globalAlpha = RAW_SHARE * scene.theme.faintest;
    context.fillStyle = layer.color;
    fillBand(context, area, layer.band);
  }
  for (const trace of drawnTraces(scene, layer, weight === "bold" || isDetailed(scene, layer))) {
    const { width, dash } = STROKES[trace.role];
    context.globalAlpha = opacityOf(scene, layer, trace, weight);
    context.setLineDash(dash);
    followTrace(context, area, scene.window, trace);
    if (weight === "bold" && isCrowded(scene) && context.globalAlpha === 1) {
      context.lineWidth = width + 4;
      context.strokeStyle = scene.theme.surface;
      context.stroke();
    }
    // A canvas draws a line of one pixel many times faster, and noise reads better in it.
    const noisy =
      trace.role !== "rate" && trace.role !== "smooth" && trace.line.x.length > area.width;
    context.lineWidth = noisy ? 1 : Math.max(width * WIDTHS[weight], 1);
    context.strokeStyle = layer.color;
    context.stroke();
  }
  context.restore();
}

/** Paints an arrowhead where a run's line leaves the frame, comes into it or starts outside. */
function paintExits(context: Context, area: Area, scene: Scene, layer: Layer): void {
  const { bottom = -Infinity, top = Infinity } = scene.scale ?? {};
  for (const { line, role } of layer.traces) {
    if (role === "plan" || role === "twin" || role === "smooth") continue;
    let [marked, before] = [-Infinity, { x: 0, y: null as number | null, side: 0 }];
    const [start, end] = indexesIn(line.x, scene.window);
    for (let index = start; index < end; index++) {
      const y = line.y[index] ?? null;
      if (y === null) continue;
      const [x, side] = [line.x[index] ?? 0, Number(y < bottom) - Number(y > top)];
      const outside = side || before.side;
      const crosses = side !== before.side;
      if (outside && (crosses || (before.x < scene.window[0] && x >= scene.window[0]))) {
        const edge = outside > 0 ? area.height : 0;
        const [from, to] = [area.y(before.y), area.y(y)];
        const share = before.y === null ? 1 : crosses ? (edge - from) / (to - from) : 0;
        const left = Math.max(area.x(before.x + share * (x - before.x)), 0);
        if (x >= scene.window[0] && left <= area.width && left - marked > EXIT_SPACING) {
          at(context, left, edge, () => exitGlyph(context, outside, layer.color, scene.theme));
          marked = left;
        }
      }
      before = { x, y, side };
    }
  }
}

function inFrame(scene: Scene, area: Area, point: { x: number; y: number | null }): boolean {
  return inWindow(scene, point) && area.y(point.y) === area.yInFrame(point.y);
}

/** Paints a run's checkpoint markers, or ticks on the x axis where they are too many. */
function paintPins(context: Context, area: Area, scene: Scene, { pins, color }: Layer): void {
  const shown = pins.filter((pin) => inFrame(scene, area, pin));
  if (shown.length * PIN_SPACING <= area.width) {
    for (const pin of shown) {
      at(context, area.x(pin.x), area.y(pin.y), () =>
        pinGlyph(context, lookOf(pin), color, scene.theme),
      );
    }
    return;
  }
  at(context, 0, area.height, () => {
    context.fillStyle = color;
    for (const { x, checkpoint } of shown) {
      const height = checkpoint.restorable ? 7 : 2;
      context.fillRect(Math.round(area.x(x)), -height, 1, height);
    }
  });
}

/** Paints the star at a run's best value. It is hollow if that checkpoint is lost. */
function paintStar(context: Context, area: Area, scene: Scene, layer: Layer): void {
  const { best, run, color, pins } = layer;
  if (!best || !inFrame(scene, area, best)) return;
  const radius = run === scene.winner ? 10 : 7;
  // The star covers its checkpoint's marker, so it has to tell of a loss itself.
  const under = pins.filter(({ x, y }) => x === best.x && y === best.y);
  const lost = under.length > 0 && !under.some(({ checkpoint }) => checkpoint.restorable);
  at(context, area.x(best.x), area.y(best.y), () => {
    star(context, radius, color, scene.theme.surface);
    if (lost) star(context, radius - 3.5, scene.theme.surface, "transparent");
  });
}

type Label = ReturnType<typeof labeller>;

const FLAG_WORDS = {
  drop: null,
  resume: "resume",
  restart: "restart",
  "early-stop": "early stop",
  "non-finite": "non-finite",
};
/** A flag gets a word where the next is at least this many pixels off; the tooltip has the rest. */
const WORD_ROOM = 110;

/** Paints the runs' flags above the chart, each with its word where there is room. */
function paintFlags(context: Context, area: Area, scene: Scene, layers: Layer[], label: Label) {
  const flags = layers
    .flatMap(({ flags, color }) => flags.map((flag) => ({ ...flag, color })))
    .filter((flag) => inWindow(scene, flag))
    .sort((a, b) => a.x - b.x);
  for (const [index, flag] of flags.entries()) {
    const x = area.x(flag.x);
    if (flag.kind !== "drop") {
      at(context, x, 0, () => {
        context.globalAlpha = 0.35;
        context.fillStyle = flag.color;
        context.fillRect(-0.5, 0, 1, area.height);
      });
    }
    at(context, x, FLAG_Y, () => flagGlyph(context, flag.kind, flag.color, scene.theme));
    const word = flag.kind === "finding" ? flag.label : FLAG_WORDS[flag.kind];
    const next = flags[index + 1]?.x ?? Infinity;
    if (word && area.x(next) - x > WORD_ROOM) label(word, x, FLAG_Y, flag.color);
  }
}

/**
 * Writes the groups' names on their lines. Each name sits a little further along than the one
 * before, so that close lines keep theirs.
 */
function paintGroupNames(area: Area, scene: Scene, { traces, color }: Layer, label: Label): void {
  const named = traces.filter(
    ({ role, line }) => ["rate", "group"].includes(role) && !line.abandoned,
  );
  for (const [order, { line, label: name }] of named.entries()) {
    const from = Math.max(line.x[0] ?? 0, scene.window[0]);
    const to = Math.min(line.x.at(-1) ?? 0, scene.window[1]);
    const index = bisectCenter(line.x, from + (to - from) * (0.25 + 0.15 * (order % 5)));
    const [x = 0, y = null] = [line.x[index], line.y[index]];
    if (name !== null && y !== null && inFrame(scene, area, { x, y })) {
      label(name, area.x(x), area.y(y) - 9, color, 2);
    }
  }
}

/** Paints the runs' flags, their groups' names, and a note on each best beyond the frame. */
function paintNotes(context: Context, area: Area, scene: Scene, layers: Layer[]): void {
  const label = labeller(context, scene.theme, area.width);
  paintFlags(context, area, scene, layers, label);
  for (const { best, color, label: name } of layers) {
    if (!best || !inWindow(scene, best) || inFrame(scene, area, best)) continue;
    const [x, edge] = [area.x(best.x), area.yInFrame(best.y)];
    at(context, x, edge, () => exitGlyph(context, edge ? 1 : -1, color, scene.theme));
    label(`${name}: best ${formatValue(best.y)}`, x, edge + FLAG_Y, color, edge ? 9 : -4);
  }
  for (const layer of layers) paintGroupNames(area, scene, layer, label);
}

/** Paints all runs of a chart, with the selected and the best ones on top. */
export function paintScene(context: Context, area: Area, scene: Scene): void {
  const crowded = isCrowded(scene);
  const leading = (layer: Layer) => isDetailed(scene, layer);
  const front = scene.layers.filter(leading);
  const rest = scene.layers.filter((layer) => !leading(layer));
  const detailed = crowded ? front : [...front, ...rest];

  const leaders = crowded ? scene.layers.slice(0, LEADERS).filter((one) => !leading(one)) : [];
  // A few broken runs keep their findings in a crowd; many would bury the chart.
  const broken = (crowded ? rest : [])
    .map((layer) => ({
      ...layer,
      traces: [],
      flags: layer.flags.filter(({ kind }) => kind === "finding"),
    }))
    .filter(({ flags, best }) => flags.length || (best && !inFrame(scene, area, best)));

  for (const layer of rest.toReversed()) {
    const inCrowd = leaders.includes(layer) ? "leader" : "faint";
    paintLines(context, area, scene, layer, crowded ? inCrowd : "plain");
  }
  for (const layer of front)
    paintLines(context, area, scene, layer, rest.length ? "bold" : "plain");
  for (const layer of detailed.toReversed()) paintExits(context, area, scene, layer);
  paintNotes(context, area, scene, [...detailed, ...(broken.length <= LEADERS ? broken : [])]);
  for (const layer of detailed.toReversed()) paintPins(context, area, scene, layer);
  for (const layer of [...detailed, ...leaders].toReversed())
    paintStar(context, area, scene, layer);

  const selected = front.flatMap(({ pins }) => pins).find((pin) => isSelected(scene, pin));
  if (selected && inWindow(scene, selected)) {
    at(context, area.x(selected.x), area.yInFrame(selected.y), () =>
      circle(context, 12, null, scene.theme.text),
    );
  }
}

/**
 * The part of a chart that follows the pointer. It has its own canvas, so that a thousand runs need
 * no redrawing.
 */
export interface Overlay {
  hover: Hover | null;
  readings: Reading[];
  /** The run under the pointer in the list: all others fade. */
  spotlight: string | null;
}

/** Paints the crosshair with a dot at each reading, and highlights the run under the pointer. */
export function paintOverlay(context: Context, area: Area, scene: Scene, overlay: Overlay): void {
  const { hover, readings, spotlight } = overlay;
  const { theme } = scene;
  const lit = scene.layers.find(({ run }) => run === (hover?.layer.run ?? spotlight));
  if (lit && !hover) {
    at(context, 0, 0, () => {
      context.globalAlpha = 0.75;
      context.fillStyle = theme.surface;
      context.fillRect(0, 2 * FLAG_Y, area.width + 14, area.height - 2 * FLAG_Y);
    });
  }
  if (lit && (!hover || isCrowded(scene))) {
    paintLines(context, area, scene, lit, "bold");
    paintExits(context, area, scene, lit);
    if (!hover) paintNotes(context, area, scene, [lit]);
    paintPins(context, area, scene, lit);
    paintStar(context, area, scene, lit);
  }
  if (!hover) return;
  context.fillStyle = theme.muted;
  context.fillRect(Math.round(area.x(hover.x)) - 0.5, 0, 1, area.height);
  for (const { x, y, layer, trace, kind } of readings) {
    if (kind !== scene.kind || y === null || !inFrame(scene, area, { x, y })) continue;
    if (trace.role === "twin" && trace !== hover.point?.trace) continue;
    if (x === layer.best?.x && y === layer.best.y) continue;
    at(context, area.x(x), area.y(y), () => circle(context, 4, layer.color, theme.surface));
  }
  if (hover.pin && hover.kind === scene.kind) {
    at(context, area.x(hover.x), area.yInFrame(hover.pin.y), () =>
      circle(context, 8, null, hover.layer.color),
    );
  }
}
