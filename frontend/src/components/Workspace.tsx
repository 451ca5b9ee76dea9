import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { ChartStack } from "../chart/ChartStack";
import { stacksOf } from "../chart/stacks";
import { type Dashboard, useDashboard } from "../state/dashboard";
import type { Snapshot } from "../state/requests";
import type { Update, View } from "../state/view";
import { ComparisonCards } from "../sweeps";
import type { Theme } from "../theme";
import type { RunCurves } from "../types";
import { AnswerLine } from "./AnswerLine";
import { CheckpointPanel } from "./CheckpointPanel";
import { CheckpointTable } from "./CheckpointTable";
import { Findings } from "./Findings";
import { PassedOver } from "./PassedOver";
import { RunList } from "./RunList";
import { RunPanel } from "./RunPanel";
import { Toolbar } from "./Toolbar";
import { Failure, Notice } from "./widgets";

interface Props {
  snapshot: Snapshot;
  view: View;
  update: Update;
  theme: Theme;
  reload(): void;
  /** Called once the checked runs' curves are on the screen, or have failed. */
  onDrawn: (() => void) | null;
}

function listed(runs: RunCurves[], { labelOf }: Dashboard): string {
  const names = runs.slice(0, 3).map(({ name }) => labelOf(name));
  return names.join(", ") + (runs.length > 3 ? ` and ${runs.length - 3} more` : "");
}

/** The layout of the tab once there are runs. */
export function Workspace({ snapshot, view, update, theme, reload, onDrawn }: Props) {
  const dashboard = useDashboard(snapshot, view, update, theme, reload);
  const [spotlight, setSpotlight] = useState<string | null>(null);
  const { data: curves, error, pending } = dashboard.curves;
  useEffect(() => {
    if (!pending) onDrawn?.();
  }, [pending, onDrawn]);
  const extra = dashboard.curvesQuery.extra !== null;
  const stacks = useMemo(() => stacksOf(curves, view.axis, extra), [curves, view.axis, extra]);
  const scroller = useRef<HTMLElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: another subject starts from the top.
  useLayoutEffect(() => scroller.current?.scrollTo(0, 0), [dashboard.subject]);
  const absent = curves.filter((run) => !run.on_axis);
  const unaligned = curves.filter((run) => run.on_axis && run.separate_axes);

  return (
    <>
      <AnswerLine dashboard={dashboard} />
      <Toolbar dashboard={dashboard} />
      <main ref={scroller} class="workspace">
        <div class="columns">
          <RunList dashboard={dashboard} onSpotlight={setSpotlight} />
          <div class="charts">
            <Failure error={error} retry={reload} />
            {absent.length > 0 && (
              <Notice kind="info">
                Not drawn, as their logs give no {view.axis}: {listed(absent, dashboard)}.
              </Notice>
            )}
            {unaligned.length > 0 && (
              <Notice kind="info">
                Nothing in the log aligns the rate with the metric, so each has its own x axis:{" "}
                {listed(unaligned, dashboard)}.
              </Notice>
            )}
            <ComparisonCards dashboard={dashboard} of={snapshot.overview} place="above" />
            {stacks.map((stack) => (
              <ChartStack
                key={stack.id}
                dashboard={dashboard}
                stack={stack}
                spotlight={spotlight}
              />
            ))}
          </div>
          <aside class="details" aria-label="Selection">
            <CheckpointPanel dashboard={dashboard} />
            <RunPanel dashboard={dashboard} />
          </aside>
          <div class="lists">
            <Findings dashboard={dashboard} />
            <ComparisonCards dashboard={dashboard} of={snapshot.overview} place="below" />
            <CheckpointTable dashboard={dashboard} />
            <PassedOver files={snapshot.overview.passed_over} />
          </div>
        </div>
      </main>
    </>
  );
}
