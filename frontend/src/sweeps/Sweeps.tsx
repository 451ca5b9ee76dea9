import { useState } from "preact/hooks";
import { usePages } from "../components/widgets";
import type { Dashboard } from "../state/dashboard";
import { withRuns } from "../state/runs";
import type { ShownSweep } from "../types";
import { LOOKS, LookSample, lookAt } from "./looks";
import { SweepChart } from "./SweepChart";

/**
 * The card that says which sweep won, with the verdicts and the chart of a few sweeps at a time.
 */
export function Sweeps({ dashboard, sweeps }: { dashboard: Dashboard; sweeps: ShownSweep[] }) {
  const { overview, matching, view, update } = dashboard;
  const [pointedAt, pointAt] = useState<number | null>(null);
  const { rows, pager } = usePages(sweeps, LOOKS.length, "sweeps", dashboard.subject);
  const runs = rows.flatMap(({ points }) => points.flatMap((point) => point.runs));

  function pick(run: string): void {
    const hidden = !matching.some(({ name }) => name === run);
    update({ ...withRuns(view, [run], true), ...(hidden && { filter: "" }) });
    dashboard.select(run);
  }

  const key = [
    rows.some(({ varying }) => !varying.length) &&
      "line: the mean · bar: ± a standard deviation · upright line: the best rate",
    runs.some((run) => run.diverged) && "✕ dead",
    runs.some((run) => run.unfinished) && "hollow: unfinished",
    `${overview.mode === "max" ? "▼" : "▲"} beyond the frame`,
  ];
  return (
    <section class="card sweeps">
      <header>
        <h2>Best {overview.metric} by peak rate</h2>
        {pager}
      </header>
      {overview.conclusion && <p class="conclusion">{overview.conclusion}</p>}
      <ul class="verdicts">
        {rows.map((sweep, index) => (
          <li
            key={sweep.label}
            class={sweep.varying.length && sweeps.length > 1 ? "muted" : ""}
            onPointerEnter={() => pointAt(index)}
            onPointerLeave={() => pointAt(null)}
          >
            {sweeps.length > 1 && <LookSample look={lookAt(index)} line={!sweep.varying.length} />}
            <span>
              {sweep.label && <b>{sweep.label}: </b>}
              {sweep.message}
            </span>
          </li>
        ))}
      </ul>
      <SweepChart dashboard={dashboard} sweeps={rows} spotlight={pointedAt} onPick={pick} />
      <p class="chart-key">{key.filter(Boolean).join(" · ")}</p>
    </section>
  );
}
