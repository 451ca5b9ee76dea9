/** The charts on the page as one PNG, with a caption and a key to the runs. */

import { FONT, type Theme } from "../theme";

export interface KeyEntry {
  name: string;
  color: string;
}

const PAD = 16;
const ROW = 22;
const KEYED_RUNS = 25;

export function chartsAsPng(caption: string, runs: KeyEntry[], theme: Theme): string {
  const charts = [...document.querySelectorAll<HTMLElement>(".plot")].flatMap((plot) => {
    const canvas = plot.querySelector<HTMLCanvasElement>(".frame canvas");
    return canvas ? { title: plot.dataset.title ?? "", canvas } : [];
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
    for (const { title, canvas } of charts) {
      y += ROW + 4;
      write(title, PAD, y, 400);
      context.drawImage(canvas, 0, y + 4, canvas.clientWidth, canvas.clientHeight);
      y += canvas.clientHeight - 4;
    }
    const key = runs.slice(0, KEYED_RUNS);
    if (runs.length > key.length) {
      key.push({ name: `and ${runs.length - key.length} more`, color: theme.surface });
    }
    let x = width;
    for (const { name, color } of key) {
      const length = context.measureText(name).width + 2 * PAD + 4;
      if (x + length > width) [x, y] = [PAD, y + ROW];
      context.fillStyle = color;
      context.fillRect(x, y - 6, 12, 3);
      write(name, x + PAD, y, 400);
      x += length;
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
