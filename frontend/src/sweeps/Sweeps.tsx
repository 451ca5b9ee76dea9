import { useState } from "preact/hooks";
import { Swatch, usePages } from "../components/widgets";
import type { Dashboard } from "../state/dashboard";
import { withRuns } from "../state/runs";
import { runColor } from "../theme";
import { SweepChart } from "./SweepChart";
import type { Sweep } from "./types";

/** The chart of the sweeps, and each one's verdict. */
export function Sweeps({ dashboard, sweeps }: { dashboard: Dashboard; sweeps: Sweep[] }) {
  const { overview, matching, theme, view, update } = dashboard;
  const [pointedAt, pointAt] = useState<string | null>(null);
  const { rows, pager } = usePages(sweeps, 3, "sweeps", dashboard.subject);
  const several = sweeps.filter((sweep) => !sweep.varying.length).length > 1;

  function colorOf(sweep: Sweep): string | null {
    if (!several) return null;
    return sweep.varying.length ? theme.muted : runColor(theme, sweeps.indexOf(sweep) + 1);
  }

  function pick(run: string): void {
    const filter = matching.some(({ name }) => name === run) ? view.filter : "";
    update({ ...withRuns(view, [run], true), filter });
    dashboard.select(run);
  }

  return (
    <section class="card sweeps">
      <header>
        <h2>Best {overview.metric} by peak rate</h2>
        {pager}
      </header>
      <ul class="verdicts">
        {rows.map((sweep) => (
          <li
            key={sweep.label}
            class={sweep.varying.length && sweeps.length > 1 ? "muted" : ""}
            onPointerEnter={() => pointAt(sweep.label)}
            onPointerLeave={() => pointAt(null)}
          >
            {several && <Swatch color={colorOf(sweep) ?? ""} />}
            {sweep.label && <b>{sweep.label}: </b>}
            {sweep.message}
          </li>
        ))}
      </ul>
      <SweepChart
        dashboard={dashboard}
        sweeps={sweeps}
        colorOf={colorOf}
        spotlight={sweeps.find(({ label }) => label === pointedAt) ?? null}
        onPick={pick}
      />
      <p class="chart-key">
        {sweeps.some((sweep) => !sweep.varying.length) &&
          "● a run · line: the mean · bar: ± a standard deviation · dashed: the best rate · "}
        {sweeps.some((sweep) => sweep.varying.length) && "◆ a run of no sweep · "}
        hollow: unfinished · ▲ beyond the frame
      </p>
    </section>
  );
}
