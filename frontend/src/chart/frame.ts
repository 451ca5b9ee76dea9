/**
 * A chart's axes, grid and drag selection, by uPlot. Its own series need one x column for all
 * lines, which thinned runs do not share, so paint.ts draws the lines inside its frame.
 */

import uPlot from "uplot";
import type { Range } from "../data/source";
import { formatTicks, formatXTicks } from "../format";
import { FONT } from "../theme";
import { paintScene } from "./paint";
import { type Area, areaOf, type Scene } from "./scene";

/** Every chart has the same margins, so that stacked ones line up. */
export const MARGIN = { top: 18, right: 24, left: 62 };

const ROUND = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
).flat();
const FRACTIONS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5];
const CLOCK = [1, 2, 5, 10, 15, 30];
const INCREMENTS: Record<string, number[]> = {
  epoch: [...FRACTIONS, ...ROUND],
  time: [
    0.001,
    0.002,
    0.005,
    ...FRACTIONS,
    ...CLOCK,
    ...CLOCK.map((n) => n * 60),
    ...ROUND.map((n) => n * 3600),
  ],
};

export interface FrameInputs {
  scene: Scene;
  onZoom(window: Range): void;
}

export function plotArea(plot: uPlot, scene: Scene): Area {
  return areaOf(scene, plot.bbox.width / uPlot.pxRatio, plot.bbox.height / uPlot.pxRatio);
}

/** Runs `paint` with the origin at the plotting area's corner, in CSS pixels. */
export function inArea(plot: uPlot, context: CanvasRenderingContext2D, paint: () => void): void {
  context.save();
  context.setTransform(uPlot.pxRatio, 0, 0, uPlot.pxRatio, plot.bbox.left, plot.bbox.top);
  context.lineJoin = "round";
  context.setLineDash([]);
  paint();
  context.restore();
}

/** `inputs` is read at every redraw, so one frame serves a chart for life. */
export function createFrame(parent: HTMLElement, labelled: boolean, inputs: () => FrameInputs) {
  const scene = () => inputs().scene;
  const axis: uPlot.Axis = {
    font: `11px ${FONT}`,
    stroke: () => scene().theme.muted,
    grid: { stroke: () => scene().theme.grid, width: 1 },
    ticks: { show: false },
  };
  const yTicks = (plot: uPlot) =>
    scene().scale?.ticks(Math.max(3, Math.round(plot.height / 42))) ?? [];

  const options: uPlot.Options = {
    width: parent.clientWidth,
    height: parent.clientHeight,
    padding: [MARGIN.top, MARGIN.right, 0, 0],
    legend: { show: false },
    series: [{}, { paths: () => null, points: { show: false } }],
    scales: { x: { time: false, range: () => [...scene().window] }, y: { range: [0, 1] } },
    axes: [
      {
        ...axis,
        size: labelled ? 26 : 8,
        gap: 8,
        space: 70,
        incrs: () => INCREMENTS[scene().unit] ?? ROUND,
        values: (_, ticks) => (labelled ? formatXTicks(ticks, scene().unit) : []),
      },
      {
        ...axis,
        size: MARGIN.left,
        gap: 8,
        splits: (plot) => yTicks(plot).map((tick) => scene().scale?.fraction(tick) ?? 0),
        values: (plot) => formatTicks(yTicks(plot)),
      },
    ],
    cursor: {
      x: false,
      y: false,
      points: { show: false },
      drag: { x: true, y: false, setScale: false, dist: 5 },
    },
    hooks: {
      draw: [
        (plot) =>
          inArea(plot, plot.ctx, () => paintScene(plot.ctx, plotArea(plot, scene()), scene())),
      ],
      setSelect: [
        (plot) => {
          const { left, width } = plot.select;
          plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          if (width > 0)
            inputs().onZoom([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
        },
      ],
    },
  };
  return new uPlot(options, corners(scene()), parent);
}

/** Two invisible points: uPlot draws no axes without data. */
export function corners({ window }: Scene): uPlot.AlignedData {
  return [[...window], [0, 1]];
}
