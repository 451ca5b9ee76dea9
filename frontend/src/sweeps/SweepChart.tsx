import { extent } from "d3-array";
import { useMemo } from "preact/hooks";
import { formatRate, formatValue } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { ShownSweep } from "../types";
import { Axes, type Frame, polyline } from "./axes";
import { frameOf, lanesOf, type PlacedRun, placeRuns, ratesOf, STRIP } from "./layout";
import { lookAt } from "./looks";

interface Props {
  dashboard: Dashboard;
  sweeps: ShownSweep[];
  /** The index of the sweep that the pointer is on in the list of verdicts: all others fade. */
  spotlight: number | null;
  onPick(run: string): void;
}

/** The chart of each run's best value against its peak rate, with each rate's mean and spread. */
export function SweepChart(props: Props) {
  const { dashboard, sweeps } = props;
  const { metric, mode } = dashboard.overview;
  const sign = mode === "max" ? -1 : 1;
  const rates = ratesOf(sweeps);
  const [lowest = 1, highest = 1] = extent(rates);
  const runs = sweeps.flatMap(({ points }) => points.flatMap((point) => point.runs));
  return (
    <Axes
      label={`The best ${metric} of each run against its peak rate`}
      xName={`peak ${[...new Set(sweeps.map(({ swept }) => swept))].join(" or ")}`}
      height={250}
      rates={[lowest, highest]}
      values={frameOf(sweeps, sign)}
      named={rates}
      headroom={runs.some((run) => run.diverged) ? STRIP : 0}
      inset={24 + 14 * sweeps.length}
    >
      {(frame) => <Marks {...props} frame={frame} sign={sign} />}
    </Axes>
  );
}

/** What the sweeps' chart draws inside its axes: the means, the spreads and a mark for each run. */
function Marks(props: Props & { frame: Frame; sign: number }) {
  const { dashboard, sweeps, spotlight, frame, sign } = props;
  const lanes = lanesOf(sweeps.length, ratesOf(sweeps), frame.x);
  // biome-ignore lint/correctness/useExhaustiveDependencies: all else follows from these.
  const placed = useMemo(
    () => placeRuns(sweeps, lanes, frame, sign),
    [dashboard.overview, sweeps.map(({ label }) => label).join(), frame.right],
  );
  const fade = (index: number) => (spotlight !== null && spotlight !== index ? "dimmed" : "");

  function means({ points, varying, best_rate }: ShownSweep, index: number) {
    if (varying.length) return null;
    const x = (rate: number) => frame.x(rate) + (lanes[index] ?? 0);
    const { y, top, bottom } = frame;
    const scored = points.flatMap(({ mean, ...rest }) => (mean === null ? [] : { ...rest, mean }));
    return (
      <g key={index} class={`means ${fade(index)}`} clip-path="url(#sweep-frame)">
        <path
          class="mean"
          stroke-dasharray={lookAt(index).dash}
          d={polyline(scored.map(({ rate, mean }) => [x(rate), y(mean, 20)]))}
        />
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
        {best_rate !== null && index === (spotlight ?? 0) && (
          <path class="pointer" d={`M${x(best_rate)} ${top}V${bottom}`} />
        )}
      </g>
    );
  }

  function mark({ run, rate, sweep, x, y }: PlacedRun) {
    const beyond = y === frame.top ? -1 : y === frame.bottom ? 1 : 0;
    const state = run.diverged ? "diverged" : run.unfinished ? "unfinished" : "";
    const selected = run.name === dashboard.selectedRun?.name ? "selected" : "";
    const facts = [
      dashboard.labelOf(run.name),
      `peak rate ${formatRate(rate)}`,
      `${dashboard.overview.metric} ${formatValue(run.value)}`,
      dashboard.deathOf(run.name) ?? state,
    ];
    const outside = `M-4 ${-3 * beyond}H4L0 ${4 * beyond}Z`;
    return (
      // biome-ignore lint/a11y/noStaticElementInteractions: the list of runs serves the keyboard.
      <g
        key={run.name}
        class={`run ${state} ${selected} ${fade(sweep)}`}
        data-run={run.name}
        transform={`translate(${x} ${y})`}
        style={{ color: dashboard.colorOf(run.name) }}
        onClick={() => props.onPick(run.name)}
      >
        <title>{facts.filter(Boolean).join(" · ")}</title>
        <circle class="ring" r="6.5" />
        <path d={run.diverged ? "M-3-3L3 3M3-3L-3 3" : beyond ? outside : lookAt(sweep).shape} />
      </g>
    );
  }

  return (
    <>
      <clipPath id="sweep-frame">
        <rect y={frame.top} width="100%" height={frame.bottom - frame.top} />
      </clipPath>
      {placed.some(({ run }) => run.diverged) && (
        <text x={frame.left - 6} y={frame.top - STRIP / 2 + 2} text-anchor="end">
          dead
        </text>
      )}
      {sweeps.map(means)}
      {placed.toReversed().map(mark)}
    </>
  );
}
