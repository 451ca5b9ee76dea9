import { formatRate, formatValue } from "../format";
import type { Dashboard } from "../state/dashboard";
import { Axes, type Frame, polyline } from "./axes";
import type { Sweep, SweepPoint, SweepRun } from "./types";

interface Props {
  dashboard: Dashboard;
  sweeps: Sweep[];
  /** The colour of a sweep's line and of all its runs; null leaves the runs their own. */
  colorOf(sweep: Sweep): string | null;
  spotlight: Sweep | null;
  onPick(run: string): void;
}

/** A value this many times further from the best than the median one is left out of the frame. */
const FAR = 4;
/** Diverged runs lie in a strip above the values. */
const STRIP = 22;

function frameOf(sweeps: Sweep[], maximize: boolean): [number, number] {
  const points = sweeps.flatMap((sweep) => sweep.points);
  const values = points
    .flatMap(({ runs }) => runs.flatMap((run) => (run.diverged ? [] : (run.value ?? []))))
    .sort((a, b) => (maximize ? b - a : a - b));
  const [best = 0] = values;
  const usual = Math.abs((values[values.length >> 1] ?? best) - best);
  const near = values.filter((value) => !usual || Math.abs(value - best) <= FAR * usual);
  const bars = points.flatMap(({ mean, spread }) =>
    mean !== null && spread !== null && spread <= FAR * usual && Math.abs(mean - best) <= usual
      ? [mean - spread, mean + spread]
      : [],
  );
  const ends = [best, near.at(-1) ?? best, ...bars];
  return [Math.min(...ends), Math.max(...ends)];
}

/** Each run's best value against its peak rate, with each rate's mean and spread. */
export function SweepChart({ dashboard, sweeps, colorOf, spotlight, onPick }: Props) {
  const { metric, mode } = dashboard.overview;
  const points = sweeps.flatMap((sweep) => sweep.points);
  const rates = [...new Set(points.map(({ rate }) => rate))].sort((a, b) => a - b);
  const diverged = points.some(({ runs }) => runs.some((run) => run.diverged));

  function mark(frame: Frame, sweep: Sweep, point: SweepPoint, run: SweepRun, index: number) {
    if (run.value === null && !run.diverged) return null;
    // Repeats stand side by side, so that each can be clicked.
    const count = point.runs.length;
    const x = frame.x(point.rate) + (index - (count - 1) / 2) * Math.min(8, 32 / count);
    const y = run.diverged ? frame.top - STRIP / 2 - 2 : frame.y(run.value ?? 0);
    const beyond = y === frame.top ? -1 : y === frame.bottom ? 1 : 0;
    const state = run.diverged ? "diverged" : run.unfinished ? "unfinished" : "";
    const facts = [`peak rate ${formatRate(point.rate)}`, `${metric} ${formatValue(run.value)}`];
    return (
      // biome-ignore lint/a11y/noStaticElementInteractions: the list of runs serves the keyboard.
      <g
        key={run.name}
        class={`run ${state} ${run.name === dashboard.selectedRun?.name ? "selected" : ""}`}
        data-run={run.name}
        transform={`translate(${x} ${y})`}
        style={{ color: colorOf(sweep) ?? dashboard.colorOf(run.name) }}
        onClick={() => onPick(run.name)}
      >
        <title>{[run.name, ...facts, state].filter(Boolean).join(" · ")}</title>
        <circle class="ring" r="6.5" />
        {run.diverged ? (
          <path d="M-3-3L3 3M3-3L-3 3" />
        ) : beyond ? (
          <path d={`M-4 ${-3 * beyond}H4L0 ${4 * beyond}Z`} />
        ) : sweep.varying.length ? (
          <path d="M-3.6 0L0-3.6L3.6 0L0 3.6Z" />
        ) : (
          <circle r="3.2" />
        )}
      </g>
    );
  }

  function means({ x, y, top, bottom }: Frame, sweep: Sweep) {
    const scored = sweep.points.flatMap(({ mean, ...rest }) =>
      mean === null ? [] : { ...rest, mean },
    );
    const best = scored.find(({ rate }) => rate === sweep.best_rate);
    return (
      <g class="means" style={{ color: colorOf(sweep) ?? undefined }}>
        <path class="mean" d={polyline(scored.map(({ rate, mean }) => [x(rate), y(mean)]))} />
        {scored.map(
          ({ rate, mean, spread }) =>
            spread !== null && (
              <path
                key={rate}
                class="spread"
                d={`M${x(rate)} ${y(mean - spread)}V${y(mean + spread)}`}
              />
            ),
        )}
        {best && sweep === (spotlight ?? sweeps[0]) && (
          <path class="pointer" d={`M${x(best.rate)} ${top}V${bottom}`} />
        )}
      </g>
    );
  }

  return (
    <Axes
      label={`The best ${metric} of each run against its peak rate`}
      xName="peak rate"
      height={250}
      rates={[rates[0] ?? 1, rates.at(-1) ?? 1]}
      values={frameOf(sweeps, mode === "max")}
      named={rates}
      headroom={diverged ? STRIP : 0}
    >
      {(frame) => (
        <>
          {diverged && (
            <text x={frame.left + 2} y={frame.top - STRIP / 2 + 2} text-anchor="end">
              diverged
            </text>
          )}
          {sweeps.map((sweep) => (
            <g key={sweep.label} class={spotlight && spotlight !== sweep ? "dimmed" : ""}>
              {!sweep.varying.length && means(frame, sweep)}
              {sweep.points.map((point) =>
                point.runs.map((run, index) => mark(frame, sweep, point, run, index)),
              )}
            </g>
          ))}
        </>
      )}
    </Axes>
  );
}
