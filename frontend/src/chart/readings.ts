/** Finds each run's values at the crosshair. Lines are thinned, so it asks the source as well. */

import { useMemo } from "preact/hooks";
import { source } from "../data";
import type { Dashboard } from "../state/dashboard";
import { useRequest } from "../state/requests";
import { type Hover, isAt, type Reading, read } from "./probe";
import type { Scene } from "./scene";
import { layersOf } from "./scenes";

/** The most runs that a tooltip lists. */
const LISTED_RUNS = 8;
/** Raw points are asked for once the pointer has rested this long, not while it crosses a chart. */
const REST_MS = 40;
/** The width that is asked for: enough that no raw point at the crosshair is thinned away. */
const WIDTH = 500;

/** What the tooltip tells: the crosshair's place, and the values there. */
export interface Told {
  hover: Hover;
  readings: Reading[];
}

/** Reads each line that reaches the crosshair, for the hovered run and the best others. */
function readingsAt(charts: Pick<Scene, "kind" | "layers">[], hover: Hover): Reading[] {
  const readings: Reading[] = [];
  const listed = new Set([hover.layer.run]);
  const hovered = hover.point?.trace;
  for (const { kind, layers } of charts) {
    for (const layer of layers) {
      if (listed.size >= LISTED_RUNS && !listed.has(layer.run)) continue;
      const own = layer.run === hover.layer.run;
      const onBranch = own && hovered?.line.abandoned === true;
      const reaching = layer.traces.filter(
        ({ line }) => hover.x >= (line.x[0] ?? 0) && hover.x <= (line.x.at(-1) ?? 0),
      );
      const preferred = reaching.filter(({ line }) => line.abandoned === onBranch);
      const traces = preferred.length ? preferred : reaching;
      if (traces.length) listed.add(layer.run);
      const found = traces.map((trace) =>
        read(kind, layer, trace, hover.x, own ? hover.step : null),
      );
      // The hovered point goes first, so that it is the one told among several side branches.
      const isHovered = ({ y }: Reading) => Number(own && y === hover.point?.y);
      readings.push(...found.sort((a, b) => isHovered(b) - isHovered(a)));
    }
  }
  return readings;
}

/** Whether thinning may have dropped a point that lies nearer to the crosshair than this one. */
function isDoubtful(reading: Reading, hover: Hover): boolean {
  return !isAt(reading, hover) && reading.trace.line.thinned;
}

/**
 * Returns the values at the crosshair. `drawn` has the nearest points of the lines on screen, and
 * `told` those of the raw data. Until the raw points have come, or where the source has none,
 * `told` has the drawn ones.
 */
export function useReadings(dashboard: Dashboard, scenes: Scene[], hover: Hover | null) {
  const drawn = useMemo(() => (hover ? readingsAt(scenes, hover) : []), [scenes, hover]);
  const doubtful = drawn.filter((reading) => hover && isDoubtful(reading, hover));
  const runs = [...new Set(doubtful.map(({ layer }) => layer.run))];
  const x = hover?.x ?? 0;
  const query = { ...dashboard.curvesQuery, window: [x, x] as const, width: WIDTH };
  const raw = useRequest(runs.length && [runs, query, dashboard.revision], async (signal) => {
    if (!runs.length) return [];
    await new Promise((resume) => setTimeout(resume, REST_MS));
    return signal.aborted ? [] : source.curves(runs, query, signal);
  });

  const answered = !raw.pending && !raw.error && raw.data?.length ? raw.data : null;
  const charts =
    answered &&
    scenes.map(({ kind, layers }) => {
      const exact = new Map(layersOf(dashboard, answered, kind).map((layer) => [layer.run, layer]));
      return { kind, layers: layers.map((layer) => exact.get(layer.run) ?? layer) };
    });
  const told: Told | null = hover && {
    hover,
    readings: charts ? readingsAt(charts, hover) : drawn,
  };
  return { drawn, told, pending: raw.pending && runs.length > 0 };
}
