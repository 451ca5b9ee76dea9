/** The small shapes on a chart, each drawn around the origin. */

import { FONT, type Theme } from "../theme";
import type { Flag, PinLook } from "./layers";

type Context = CanvasRenderingContext2D;

/** Calls `draw` with the origin moved to (x, y), and then restores the context. */
export function at(context: Context, x: number, y: number, draw: () => void): void {
  context.save();
  context.translate(x, y);
  draw();
  context.restore();
}

/** Outlines a path and then fills it, so that only the outer half of the outline shows. */
function shape(context: Context, path: Path2D, fill: string | null, stroke: string, width: number) {
  context.lineWidth = width;
  context.strokeStyle = stroke;
  context.stroke(path);
  if (fill === null) return;
  context.fillStyle = fill;
  context.fill(path);
}

export function circle(context: Context, radius: number, fill: string | null, stroke: string) {
  const path = new Path2D();
  path.arc(0, 0, radius, 0, 2 * Math.PI);
  shape(context, path, fill, stroke, fill === null ? 1.5 : 2.5);
}

export function star(context: Context, radius: number, fill: string, stroke: string): void {
  const path = new Path2D();
  for (let corner = 0; corner < 10; corner++) {
    const [reach, angle] = [corner % 2 ? radius * 0.48 : radius, (corner * Math.PI) / 5];
    path.lineTo(reach * Math.sin(angle), -reach * Math.cos(angle));
  }
  path.closePath();
  shape(context, path, fill, stroke, 3);
}

const EXCLAMATION = new Path2D("M-.8-3.5h1.6v4.2h-1.6zM-.8 1.8h1.6v1.6h-1.6z");

function exclamation(context: Context, color: string, theme: Theme): void {
  circle(context, 5.5, color, theme.surface);
  context.fillStyle = theme.surface;
  context.fill(EXCLAMATION);
}

/** Draws a checkpoint's marker. */
export function pinGlyph(context: Context, look: PinLook, color: string, theme: Theme): void {
  if (look === "overwritten") exclamation(context, color, theme);
  else if (look === "missing") circle(context, 2.4, theme.surface, color);
  else if (look === "saved") circle(context, 3, color, theme.surface);
  else circle(context, 1.8, color, "transparent");
}

/** Draws an arrowhead with its tip at the origin. A `side` of -1 points up, and 1 down. */
export function exitGlyph(context: Context, side: number, color: string, theme: Theme): void {
  const path = new Path2D(`M0 0l4.5 ${-8 * side}l-4.5 ${2.5 * side}l-4.5 ${-2.5 * side}z`);
  shape(context, path, color, theme.surface, 1.5);
}

const FLAG_SHAPES: Record<Flag["kind"], Path2D> = {
  drop: new Path2D("M-4-3.5h8L0 4z"),
  resume: new Path2D("M-3-4.5v9L4.5 0z"),
  restart: new Path2D("M3-4.5v9L-4.5 0z"),
  "early-stop": new Path2D("M-3.5-3.5h7v7h-7z"),
  "non-finite": new Path2D(
    "M-4.5-3L-3-4.5 0-1.5 3-4.5 4.5-3 1.5 0 4.5 3 3 4.5 0 1.5-3 4.5-4.5 3-1.5 0z",
  ),
  finding: new Path2D("M0-6L6.5 5h-13z"),
};

/** Draws the symbol of an event, such as a resume or a finding. */
export function flagGlyph(context: Context, kind: Flag["kind"], color: string, theme: Theme): void {
  shape(context, FLAG_SHAPES[kind], color, theme.surface, 2);
  if (kind !== "finding") return;
  context.translate(0, 1);
  context.scale(0.8, 0.8);
  context.fillStyle = theme.surface;
  context.fill(EXCLAMATION);
}

/** Returns a function that writes a label beside a point, unless it would cover an earlier one. */
export function labeller(context: Context, theme: Theme, width: number) {
  const taken: { left: number; right: number; y: number }[] = [];
  return (text: string, x: number, y: number, color: string, gap = 9): void => {
    context.font = `500 11px ${FONT}`;
    const length = context.measureText(text).width;
    const left = x + gap + length > width ? x - gap - length : x + gap;
    const right = left + length;
    if (
      taken.some(
        (box) => left < box.right + 12 && right > box.left - 12 && Math.abs(y - box.y) < 12,
      )
    )
      return;
    taken.push({ left, right, y });
    context.textAlign = "left";
    context.textBaseline = "middle";
    context.lineWidth = 3;
    context.strokeStyle = theme.surface;
    context.strokeText(text, left, y);
    context.fillStyle = color;
    context.fillText(text, left, y);
  };
}
