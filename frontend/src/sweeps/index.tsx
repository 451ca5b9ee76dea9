/** What the tab shows of sweeps, settings and range tests. */

import type { Dashboard } from "../state/dashboard";
import type { Comparison, ShownSweep, SweepRun } from "../types";
import { RangeTests } from "./RangeTests";
import { SettingsTable } from "./SettingsTable";
import { Sweeps } from "./Sweeps";

/** The sweeps' card goes above the curves if this share of the runs is in sweeps. Chosen by eye. */
const MOSTLY = 0.7;
/** The fewest runs that make a scatter worth showing, or put the sweeps' card above the curves. */
const MIN_SCATTER = 3;

function runsOf(sweep: ShownSweep): SweepRun[] {
  return sweep.points.flatMap(({ runs }) => runs);
}

interface Props {
  dashboard: Dashboard;
  of: Comparison;
  /** Which of the two instances this is, above the curves or below. Each card shows in one. */
  place: "above" | "below";
}

/**
 * The cards for sweeps, range tests and differing settings that belong in one place of the page.
 */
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

/**
 * A line under the tab's top line that names a sweep's best setting, if the best run has another.
 */
export function SweepRemark({ of, run }: { of: Comparison; run: string }) {
  const remark = of.sweeps.flatMap(runsOf).find(({ name }) => name === run)?.remark;
  return remark ? <p class="sweep-remark">{remark}</p> : null;
}
