/** The charts on the page as one PNG, with a caption and a key to their markers and runs. */

import { FONT, type Theme } from "../theme";
import { SYMBOL_SIZE } from "./key";

/** A run's entry in the key under the picture. */
export interface RunKey {
  name: string;
  color: string;
}

const PAD = 16;
const ROW = 22;
/** The most runs that the key names. */
const KEYED_RUNS = 25;

/** Draws the page's charts as they are now into one picture, and returns it as a data URL. */
export function chartsAsPng(caption: string, runs: RunKey[], theme: Theme): string {
  const charts = [...document.querySelectorAll<HTMLElement>(".plot")].flatMap((plot) => {
    const canvas = plot.querySelector<HTMLCanvasElement>(".picture");
    const legend = [...(plot.previousElementSibling?.querySelectorAll(".legend li") ?? [])];
    return canvas ? { title: plot.dataset.title ?? "", canvas, legend } : [];
  });
  const picture = document.createElement("canvas");
  const context = picture.getContext("2d");
  if (!context) throw new Error("This browser cannot draw on a canvas.");
  const width = Math.max(...charts.map(({ canvas }) => canvas.clientWidth));

  /** Draws everything and returns the height that it took. */
  const draw = (): number => {
    const write = (text: string, x: number, y: number, weight: number) => {
      context.font = `${weight} 13px ${FONT}`;
      context.fillStyle = theme.text;
      context.fillText(text, x, y, width - x - PAD);
    };
    let y = PAD + ROW / 2;
    write(caption, PAD, y, 500);
    let x = PAD;
    /** Writes an entry of a key, on a new row if need be, and returns the x of its symbol. */
    const flow = (text: string): number => {
      const length = context.measureText(text).width + 2 * PAD + 4;
      if (x + length > width) [x, y] = [PAD, y + ROW];
      write(text, x + SYMBOL_SIZE + 4, y, 400);
      x += length;
      return x - length;
    };
    for (const { title, canvas, legend } of charts) {
      y += ROW + 4;
      write(title, PAD, y, 500);
      x = context.measureText(title).width + 2 * PAD;
      for (const entry of legend) {
        const [left, symbol] = [flow(entry.textContent ?? ""), entry.querySelector("canvas")];
        if (symbol) context.drawImage(symbol, left, y - 12, SYMBOL_SIZE, SYMBOL_SIZE);
      }
      context.drawImage(canvas, 0, y + 4, canvas.clientWidth, canvas.clientHeight);
      y += canvas.clientHeight - 4;
    }
    const key = runs.slice(0, KEYED_RUNS);
    if (runs.length > key.length) {
      key.push({ name: `and ${runs.length - key.length} more`, color: theme.surface });
    }
    x = width;
    for (const { name, color } of key) {
      const left = flow(name);
      context.fillStyle = color;
      context.fillRect(left, y - 6, SYMBOL_SIZE, 3);
    }
    return y + PAD;
  };

  const height = draw();
  picture.width = width * devicePixelRatio;
  picture.height = height * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.fillStyle = theme.surface;
  context.fillRect(0, 0, width, height);
  draw();
  return picture.toDataURL("image/png");
}
