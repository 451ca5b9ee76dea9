/** What the tab shows of sweeps, settings and range tests. */

import type { Dashboard } from "../state/dashboard";
import type { Comparison, ShownSweep, SweepRun } from "../types";
import { RangeTests } from "./RangeTests";
import { SettingsTable } from "./SettingsTable";
import { Sweeps } from "./Sweeps";

/** Where this share of the runs are in sweeps, those are what the user came for. */
const MOSTLY = 0.7;
/** Fewer runs make no picture. */
const MIN_SCATTER = 3;

function runsOf(sweep: ShownSweep): SweepRun[] {
  return sweep.points.flatMap(({ runs }) => runs);
}

interface Props {
  dashboard: Dashboard;
  of: Comparison;
  /** It is mounted both above and below the curves, and each card chooses its place. */
  place: "above" | "below";
}

export function ComparisonCards({ dashboard, of, place }: Props) {
  const matching = new Set(dashboard.matching.map(({ name }) => name));
  const inView = (sweep: ShownSweep) => runsOf(sweep).filter(({ name }) => matching.has(name));
  const sweeps = of.sweeps.filter(
    (sweep) => inView(sweep).length >= (sweep.varying.length ? MIN_SCATTER : 1),
  );
  const swept = sweeps.flatMap((sweep) => (sweep.verdict ? inView(sweep) : [])).length;
  const home = swept >= Math.max(MOSTLY * matching.size, MIN_SCATTER) ? "above" : "below";
  return (
    <>
      {sweeps.length > 0 && place === home && <Sweeps dashboard={dashboard} sweeps={sweeps} />}
      {place === "below" && <RangeTests tests={of.range_tests} />}
      {place === "below" && <SettingsTable dashboard={dashboard} settings={of.settings} />}
    </>
  );
}

/** The page for a log directory that has range tests and no runs yet. */
export function OnlyRangeTests({ of }: { of: Comparison }) {
  return (
    <main class="only-range-tests">
      <RangeTests tests={of.range_tests} />
    </main>
  );
}

/** A line under the answer, where its run is not of the best setting. */
export function SweepRemark({ of, run }: { of: Comparison; run: string }) {
  const remark = of.sweeps.flatMap(runsOf).find(({ name }) => name === run)?.remark;
  return remark ? <p class="sweep-remark">{remark}</p> : null;
}
