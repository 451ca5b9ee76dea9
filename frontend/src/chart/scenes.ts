/** Builds a stack's scenes from the curves and the view. */

import { useMemo } from "preact/hooks";
import type { Range } from "../data/source";
import type { Dashboard } from "../state/dashboard";
import { useCurves } from "../state/requests";
import type { RunCurves } from "../types";
import { boundsOf, lowestOfFarPeaks, nearBest } from "./framing";
import { type ChartKind, type Layer, layerOf } from "./layers";
import { scaleFor } from "./scale";
import type { Scene } from "./scene";
import { extentOf, type Stack } from "./stacks";

/**
 * A log scale that the tab chose by itself ends this many times below the lowest peak, and not
 * where a decay ends. Chosen by eye.
 */
const BELOW_PEAK = 100;

/** Returns the key of a chart's y zoom in `View.zoom`. */
export function yZoomKey(stack: Stack, kind: ChartKind): string {
  return `${stack.id} ${kind}`;
}

export function layersOf(dashboard: Dashboard, runs: RunCurves[], kind: ChartKind): Layer[] {
  const { twin, view } = dashboard;
  return runs.map((run) => layerOf(run, kind, dashboard, { twin, extra: view.extra }));
}

/** Drops a raw training curve that has a smoothed one: it is not drawn, so it needs no room. */
function withoutRawTwin(layer: Layer): Layer {
  const smoothed = layer.traces.some(({ role }) => role === "smooth");
  return { ...layer, traces: layer.traces.filter(({ role }) => role !== "twin" || !smoothed) };
}

/** Chooses a chart's y scale: log or linear, and the range of values that it holds. */
function framed(
  dashboard: Dashboard,
  stack: Stack,
  kind: ChartKind,
  layers: Layer[],
  window: Range,
) {
  const { view, overview } = dashboard;
  const all = boundsOf(layers, window);
  const lowestPeak = kind === "metric" ? null : lowestOfFarPeaks(layers);
  const chosen = { metric: view.logMetric, rate: view.logRate, extra: view.logExtra }[kind];
  const log = chosen ?? lowestPeak !== null;

  let focus: Range | null = null;
  if (kind === "metric" && overview.mode && !log) {
    focus = nearBest(layers, window, overview.mode, view.run);
  } else if (all && chosen === null && lowestPeak) {
    const floor = lowestPeak / BELOW_PEAK;
    if (all.least < floor && floor < all.high) focus = [floor, all.high];
  }
  const range = view.zoom[yZoomKey(stack, kind)] ?? (view.showAll ? null : focus);
  const bounds =
    all && range ? { low: range[0], high: range[1], least: Math.max(range[0], all.least) } : all;
  return { scale: bounds && scaleFor(bounds, log), log, focusable: focus !== null };
}

/**
 * Returns a scene for each chart of a stack, the whole extent of its x axis, and the request for a
 * zoom's finer curves. The scenes are of those curves once they have come.
 */
export function useScenes(dashboard: Dashboard, stack: Stack) {
  const { curvesQuery, revision, view, theme, overview, colorOf, selectedKey } = dashboard;
  const { runs, kinds, unit } = stack;
  const zoom = view.zoom[stack.id] ?? null;
  const extent = useMemo(() => extentOf(runs, kinds), [runs, kinds]);
  const names = useMemo(() => (zoom ? runs.map(({ name }) => name) : []), [runs, zoom]);
  const finer = useCurves(names, { ...curvesQuery, window: zoom }, revision);
  const window = zoom ?? extent;

  // biome-ignore lint/correctness/useExhaustiveDependencies: these are all that `layersOf` reads.
  const layered = useMemo(() => {
    const finerByName = new Map(finer.data.map((run) => [run.name, run]));
    const drawn = runs.map((whole) => {
      const { checkpoints, findings } = whole;
      return { ...(finerByName.get(whole.name) ?? whole), checkpoints, findings };
    });
    return kinds.map((kind) => ({ kind, layers: layersOf(dashboard, drawn, kind) }));
  }, [runs, kinds, finer.data, dashboard.twin, view.extra, colorOf, overview]);

  const winner = dashboard.answer.best?.run ?? null;
  const selectedRun = dashboard.selectedRun?.name ?? null;
  const id = selectedKey?.id;
  const { logMetric, logRate, logExtra, showAll, run } = view;
  // biome-ignore lint/correctness/useExhaustiveDependencies: these are all that `framed` reads.
  const scenes = useMemo(() => {
    const selected = selectedRun !== null && id !== undefined ? { run: selectedRun, id } : null;
    const titles = { metric: overview.metric, rate: "Learning rate", extra: view.extra };
    return layered.map(
      ({ kind, layers }): Scene => ({
        ...framed(dashboard, stack, kind, layers.map(withoutRawTwin), window),
        ...{ kind, layers, window, unit, theme, winner, selectedRun, selected },
        title: titles[kind] ?? "Metric",
      }),
    );
  }, [
    layered,
    window,
    unit,
    theme,
    winner,
    selectedRun,
    id,
    view.zoom,
    logMetric,
    logRate,
    logExtra,
    showAll,
    run,
  ]);
  return { scenes, extent, finer };
}
