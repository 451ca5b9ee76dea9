import { usePages } from "../components/widgets";
import { formatRate } from "../format";
import type { ShownRangeTest } from "../types";
import { Axes, type Frame, polyline } from "./axes";

/**
 * Returns the range of losses to show: up to a little above where the loss began, since it ends
 * orders of magnitude higher.
 */
function frameOf({ losses, smoothed }: ShownRangeTest): [number, number] {
  const lowest = Math.min(...smoothed);
  const start = Math.max(...smoothed.slice(0, smoothed.indexOf(lowest) + 1));
  const fall = start - lowest;
  return [Math.min(lowest, ...losses), fall ? start + 0.3 * fall : Math.max(...smoothed)];
}

function Curve({ test, frame: { x, y, top, bottom } }: { test: ShownRangeTest; frame: Frame }) {
  const line = (losses: number[]) =>
    polyline(test.rates.map((rate, index) => [x(rate), y(losses[index] ?? 0, 20)]));
  return (
    <>
      <clipPath id="range-test-frame">
        <rect y={top} width="100%" height={bottom - top} />
      </clipPath>
      <g clip-path="url(#range-test-frame)">
        <path class="losses" d={line(test.losses)} />
        <path class="smoothed" d={line(test.smoothed)} />
      </g>
      {test.suggestion !== null && (
        <g class="suggestion">
          <path class="pointer" d={`M${x(test.suggestion)} ${top}V${bottom}`} />
          <text x={x(test.suggestion) - 6} y={bottom - 8} text-anchor="end">
            suggested: {formatRate(Number(test.suggestion.toPrecision(3)))}
          </text>
        </g>
      )}
    </>
  );
}

/** The card that plots the loss against the rate, one range test at a time. */
export function RangeTests({ tests }: { tests: ShownRangeTest[] }) {
  const { rows, pager } = usePages(tests, 1, "range tests");
  const [test] = rows;
  if (!test) return null;
  const rates = [...test.rates, test.suggestion ?? []].flat();
  return (
    <section class="card range-test">
      <header>
        <h2>Range test {test.name !== "." && <span class="muted">{test.name}</span>}</h2>
        {pager}
      </header>
      <p class="verdicts">{test.message}</p>
      {test.rates.length > 1 && (
        <Axes
          label="The loss against the rate"
          xName="rate"
          height={220}
          rates={[Math.min(...rates), Math.max(...rates)]}
          values={frameOf(test)}
        >
          {(frame) => <Curve test={test} frame={frame} />}
        </Axes>
      )}
      {test.rates.length > 1 && (
        <p class="chart-key">faint: the loss of each step · bold: its moving average</p>
      )}
    </section>
  );
}
