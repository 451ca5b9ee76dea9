import { Fragment } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Notice } from "../components/widgets";
import type { Range } from "../data/source";
import { formatX } from "../format";
import type { Dashboard } from "../state/dashboard";
import { useCurves } from "../state/requests";
import { Legend } from "./Legend";
import { layerOf } from "./layers";
import { Plot } from "./Plot";
import { type Hover, hoverBeside, readingsAt } from "./probe";
import { scaleFor } from "./scale";
import type { Scene } from "./scene";
import { extentOf, type Stack, windowAround } from "./stacks";
import { Tooltip } from "./Tooltip";

interface Props {
  dashboard: Dashboard;
  stack: Stack;
  spotlight: string | null;
}

/** The stack's scenes, from finer curves once those for the zoomed window have come. */
function useScenes(dashboard: Dashboard, { runs, kinds, unit }: Stack, zoom: Range | null) {
  const { curvesQuery, revision, view, theme, colorOf, scoreOf, selectedKey } = dashboard;
  const extent = useMemo(() => extentOf(runs, kinds), [runs, kinds]);
  const names = useMemo(() => (zoom ? runs.map(({ name }) => name) : []), [runs, zoom]);
  const finer = useCurves(names, { ...curvesQuery, window: zoom }, revision);
  const window = zoom ?? extent;

  const { logMetric, logRate, twin } = view;
  const charts = useMemo(() => {
    const finerByName = new Map(finer.data.map((run) => [run.name, run]));
    const drawn = runs.map((whole) => {
      const run = finerByName.get(whole.name) ?? whole;
      return { ...run, checkpoints: whole.checkpoints, twin: twin ? run.twin : null };
    });
    return kinds.map((kind) => {
      const layers = drawn.map((run) => layerOf(run, kind, { colorOf, scoreOf }));
      return {
        kind,
        layers,
        scale: scaleFor(layers, window, kind === "rate" ? logRate : logMetric),
      };
    });
  }, [runs, kinds, finer.data, window, logMetric, logRate, twin, colorOf, scoreOf]);

  const winner = dashboard.answer?.best.run ?? null;
  const selectedRun = dashboard.selectedRun?.name ?? null;
  const id = selectedKey?.id;
  const scenes = useMemo(() => {
    const selected = selectedRun !== null && id !== undefined ? { run: selectedRun, id } : null;
    return charts.map(
      (chart): Scene => ({ ...chart, window, unit, theme, winner, selectedRun, selected }),
    );
  }, [charts, window, unit, theme, winner, selectedRun, id]);
  return { scenes, extent, finer };
}

/** Charts on one x axis, with their crosshair, tooltip and zoom. */
export function ChartStack({ dashboard, stack, spotlight }: Props) {
  const { view, update, overview, curves } = dashboard;
  const zoom = view.zoom[stack.id] ?? null;
  const { scenes, extent, finer } = useScenes(dashboard, stack, zoom);
  const [hover, setHover] = useState<Hover | null>(null);
  const overlay = useMemo(
    () => ({ hover, readings: hover ? readingsAt(scenes, hover) : [], spotlight }),
    [hover, scenes, spotlight],
  );

  function setZoom(window: Range | null): void {
    const { [stack.id]: _, ...others } = view.zoom;
    const [from = 0, to = 0] =
      window?.map((x, end) =>
        stack.unit === "step" ? (end ? Math.ceil(x) : Math.floor(x)) : Number(x.toFixed(4)),
      ) ?? [];
    if (window && from >= to) return;
    const whole = !window || (from <= extent[0] && to >= extent[1]);
    update({ zoom: whole ? others : { ...others, [stack.id]: [from, to] } });
    if (hover && !whole && (hover.x < from || hover.x > to)) setHover(null);
  }

  function pick({ layer, pin }: Hover): void {
    if (pin) dashboard.select(layer.run, pin.checkpoint.id);
  }

  function onKeyDown(scene: Scene, event: KeyboardEvent): void {
    const [from, to] = scene.window;
    const scaleBy = (factor: number) => () =>
      setZoom(windowAround(hover?.x ?? (from + to) / 2, (to - from) * factor, extent));
    const actions: Record<string, () => void> = {
      ArrowRight: () => setHover(hoverBeside(scene, hover?.x ?? null, 1)),
      ArrowLeft: () => setHover(hoverBeside(scene, hover?.x ?? null, -1)),
      Enter: () => hover && pick(hover),
      Escape: () => setHover(null),
      "+": scaleBy(0.5),
      "=": scaleBy(0.5),
      "-": scaleBy(2),
      "0": () => setZoom(null),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  const metric = overview.metric ?? "Metric";
  const logged = stack.runs.filter((run) => run.as_logged).length;

  function emptyText(what: string): string {
    if (curves.pending) return "Loading…";
    if (!dashboard.checked.length) return "Check a run to see its curves.";
    if (zoom) return `No ${what} in this range.`;
    return `The checked runs have no ${what} by ${stack.unit}.`;
  }

  return (
    <section class="card stack" aria-busy={curves.pending || finer.pending}>
      {finer.error && <Notice kind="error">{finer.error.message}</Notice>}
      {scenes.map((scene, index) => {
        const title = scene.kind === "metric" ? metric : "Learning rate";
        return (
          <Fragment key={scene.kind}>
            <header>
              <h2>{title}</h2>
              {scene.kind === "rate" && logged > 0 && (
                <span
                  class="chip"
                  title="From a third-party log: the value that the trainer wrote, which can be a step off the one applied."
                >
                  as logged
                  {logged < stack.runs.length && ` in ${logged} of ${stack.runs.length} runs`}
                </span>
              )}
              <Legend kind={scene.kind} layers={scene.layers} />
            </header>
            <Plot
              scene={scene}
              overlay={overlay}
              title={title}
              labelled={index === scenes.length - 1}
              empty={emptyText(
                scene.kind === "metric" ? (overview.metric ?? "metric") : "learning rate",
              )}
              onHover={setHover}
              onPick={pick}
              onZoom={setZoom}
              onReset={() => setZoom(null)}
              onKeyDown={(event) => onKeyDown(scene, event)}
            />
          </Fragment>
        );
      })}
      <footer>
        <span class="unit">
          {stack.unit}
          {zoom && ` ${formatX(zoom[0], stack.unit)} – ${formatX(zoom[1], stack.unit)}`}
        </span>
        {zoom ? (
          <button type="button" class="link" onClick={() => setZoom(null)}>
            Reset zoom
          </button>
        ) : (
          <span>Drag to zoom</span>
        )}
      </footer>
      {hover && (
        <Tooltip hover={hover} readings={overlay.readings} scenes={scenes} metric={metric} />
      )}
    </section>
  );
}
