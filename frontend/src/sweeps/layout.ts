/** Decides what the sweeps' chart frames, and where each run's mark lies. */

import { bisectCenter, extent, least, min, pairs, quantile, sort } from "d3-array";
import type { Range } from "../data/source";
import type { ShownSweep, SweepPoint, SweepRun } from "../types";
import type { Frame } from "./axes";

/**
 * The frame ends this many times further from the best than the better third of the rates does.
 * Like the sizes below, it was chosen by eye.
 */
const FAR = 4;
/** The height in pixels of the strip above the values, in which dead runs lie. */
export const STRIP = 22;
/** The pixels between two marks' centres at which neither covers the other or takes its click. */
const SPACING = 12;
/** How far a mark may move sideways, in steps of half the spacing. Beyond that, marks overlap. */
const SHIFTS = [0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6, 7, -7, 8, -8];
/** The most pixels between the lanes that two sweeps get at one rate. */
const LANE = 30;

/**
 * Returns the range of values to show: those near the best, and those at each sweep's best rate.
 * `sign` is -1 where higher is better.
 */
export function frameOf(sweeps: ShownSweep[], sign: number): Range {
  const costsOf = ({ runs }: SweepPoint) =>
    runs.flatMap(({ diverged, value }) => (diverged || value === null ? [] : sign * value));
  const points = sweeps
    .flatMap((sweep) => sweep.points.map(costsOf))
    .filter(({ length }) => length);
  const best = min(points.flat()) ?? 0;
  const usual = (quantile(points, 1 / 3, (costs) => Math.max(...costs)) ?? best) - best;
  const near = points.flat().filter((cost) => !usual || cost - best <= FAR * usual);
  const winners = sweeps.flatMap(({ points, best_rate }) =>
    points.filter(({ rate }) => rate === best_rate).flatMap(costsOf),
  );
  const [low = 0, high = 0] = extent([...near, ...winners], (cost) => sign * cost);
  return [low, high];
}

/** Returns the peak rates of these sweeps, each once and the lowest first. */
export function ratesOf(sweeps: ShownSweep[]): number[] {
  const rates = sweeps.flatMap(({ points }) => points.map(({ rate }) => rate));
  return [...new Set(rates)].sort((a, b) => a - b);
}

/** Returns each sweep's sideways shift in pixels, so that those with the same rates stand apart. */
export function lanesOf(count: number, rates: number[], x: Frame["x"]): number[] {
  const room = min(pairs(rates), ([a, b]) => x(b) - x(a)) ?? Infinity;
  const lane = Math.min(LANE, room / (count + 1));
  return Array.from({ length: count }, (_, index) => (index - (count - 1) / 2) * lane);
}

/** A run of a sweep, with the pixel at which its mark is drawn. */
export interface PlacedRun {
  run: SweepRun;
  rate: number;
  /** The index of its sweep. */
  sweep: number;
  x: number;
  y: number;
}

/**
 * Places every run's mark, the best first. Each moves sideways until it is clear of the better
 * ones, but not so far that it would be taken for a run of the next rate.
 */
export function placeRuns(sweeps: ShownSweep[], lanes: number[], frame: Frame, sign: number) {
  const wanted = sweeps.flatMap(({ points }, sweep) =>
    points.flatMap(({ rate, runs }) =>
      runs
        .filter((run) => run.diverged || run.value !== null)
        .map((run): PlacedRun => {
          const y = run.diverged ? frame.top - STRIP / 2 - 2 : frame.y(run.value ?? 0);
          return { run, rate, sweep, x: frame.x(rate) + (lanes[sweep] ?? 0), y };
        }),
    ),
  );
  const rates = ratesOf(sweeps);
  const columns = rates.map((rate) => frame.x(rate));
  const nearestRate = (x: number) => rates[bisectCenter(columns, x)];
  const placed: PlacedRun[] = [];
  for (const mark of sort(wanted, ({ run }) =>
    run.value === null ? Infinity : sign * run.value,
  )) {
    const level = placed.filter(({ y }) => Math.abs(y - mark.y) < SPACING);
    const crowding = (x: number) =>
      -Math.min(
        min(level, (other) => Math.hypot(other.x - x, other.y - mark.y)) ?? SPACING,
        SPACING - 0.01,
      );
    const places = SHIFTS.map((shift) => mark.x + (shift * SPACING) / 2).filter(
      (x) => Math.abs(x - mark.x) <= SPACING / 2 || nearestRate(x) === mark.rate,
    );
    placed.push({ ...mark, x: least(places, crowding) ?? mark.x });
  }
  return placed;
}
