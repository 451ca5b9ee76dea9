import { Fragment } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Failure } from "../components/widgets";
import type { Range } from "../data/source";
import { formatX } from "../format";
import { type Dashboard, revealPanel } from "../state/dashboard";
import { leftMargin } from "./axes";
import { Legend } from "./Legend";
import { Plot } from "./Plot";
import { type Hover, hoverBeside } from "./probe";
import { useReadings } from "./readings";
import type { Scene } from "./scene";
import { useScenes, yZoomKey } from "./scenes";
import { type Stack, windowAround } from "./stacks";
import { Tooltip } from "./Tooltip";

interface Props {
  dashboard: Dashboard;
  stack: Stack;
  /** The run that the pointer is on in the list of runs. */
  spotlight: string | null;
}

/** How far a long jump of the crosshair goes, as a share of the window. */
const JUMP = 0.1;
const LOG_KEYS = { metric: "logMetric", rate: "logRate", extra: "logExtra" } as const;
const LOG_LABELS = { metric: "Log metric", rate: "Log LR", extra: "Log extra chart" };

/** A card with the charts that share one x axis, and their common crosshair, tooltip and zoom. */
export function ChartStack({ dashboard, stack, spotlight }: Props) {
  const { view, update, curves } = dashboard;
  const { scenes, extent, finer } = useScenes(dashboard, stack);
  const [hover, setHover] = useState<Hover | null>(null);
  const { drawn, told, pending } = useReadings(dashboard, scenes, hover);
  const overlay = useMemo(() => ({ hover, readings: drawn, spotlight }), [hover, drawn, spotlight]);
  const zoom = view.zoom[stack.id] ?? null;
  const zoomKeys = [stack.id, ...stack.kinds.map((kind) => yZoomKey(stack, kind))];
  const zoomed = zoomKeys.some((key) => key in view.zoom);
  const without = (keys: string[]) =>
    Object.fromEntries(Object.entries(view.zoom).filter(([key]) => !keys.includes(key)));
  const reset = () => update({ zoom: without(zoomKeys) });

  /** Zooms the stack to `x` and one of its charts to `y`. Null leaves that axis as it is. */
  function setZoom(scene: Scene, x: Range | null, y: Range | null): void {
    const next = { ...view.zoom };
    const [from = 0, to = 0] =
      x?.map((value, end) =>
        stack.unit === "step" ? (end ? Math.ceil : Math.floor)(value) : Number(value.toFixed(4)),
      ) ?? [];
    if (from <= extent[0] && to >= extent[1]) delete next[stack.id];
    else if (from < to) next[stack.id] = [from, to];
    const [low = 0, high = 0] = y?.map((value) => Number(value.toPrecision(8))) ?? [];
    if (low < high) next[yZoomKey(stack, scene.kind)] = [low, high];
    update({ zoom: next });
    if (hover && from < to && (hover.x < from || hover.x > to)) setHover(null);
  }

  /** Selects the checkpoint under the crosshair, or else the metric's point that has none. */
  function pick({ layer, pin, point }: Hover): void {
    if (pin) dashboard.select(layer.run, pin.checkpoint.id);
    else if (point?.trace.role === "metric") {
      update({ run: layer.run, checkpoint: null, unsaved: [point.step, point.epoch] });
    } else return;
    revealPanel(".subject");
  }

  function onKeyDown(scene: Scene, event: KeyboardEvent): void {
    const { scale, window } = scene;
    const span = window[1] - window[0];
    const zoomX = (factor: number) => () =>
      setZoom(scene, windowAround(hover?.x ?? window[0] + span / 2, span * factor, extent), null);
    const zoomY = (factor: number) => () => {
      const anchor = hover?.point?.y ?? scene.layers[0]?.best?.y;
      if (!scale) return;
      const centre = anchor === undefined ? 0.5 : Math.max(0, Math.min(scale.fraction(anchor), 1));
      const edge = (fraction: number) => scale.value(centre + (fraction - centre) * factor);
      setZoom(scene, null, [edge(0), edge(1)]);
    };
    const go = (share: number) => () =>
      setHover(hoverBeside(scene, hover?.x ?? null, share * span));
    const stride = event.shiftKey ? JUMP : 1e-12;
    const actions: Record<string, () => void> = {
      ArrowRight: go(stride),
      ArrowLeft: go(-stride),
      PageDown: go(JUMP),
      PageUp: go(-JUMP),
      End: go(1),
      Home: go(-1),
      ArrowUp: zoomY(0.5),
      ArrowDown: zoomY(2),
      Enter: () => hover && pick(hover),
      Escape: () => setHover(null),
      "+": zoomX(0.5),
      "=": zoomX(0.5),
      "-": zoomX(2),
      "0": reset,
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function emptyText({ title }: Scene): string {
    const what = title.replace(/^(Learning rate|Metric)$/, (name) => name.toLowerCase());
    if (curves.pending) return "Loading…";
    if (curves.error) return "The curves could not be loaded.";
    if (!dashboard.checked.length) return "Check a run to see its curves.";
    if (zoom) return `No ${what} in this range.`;
    return `The checked runs have no ${what} by ${stack.unit}.`;
  }

  const left = useMemo(() => leftMargin(scenes), [scenes]);
  const logged = stack.runs.filter((run) => run.as_logged).length;
  return (
    <section class="card stack" aria-busy={curves.pending || finer.pending || pending}>
      <Failure error={finer.error} retry={dashboard.reload} />
      {scenes.map((scene, index) => {
        const unzoomed = without([yZoomKey(stack, scene.kind)]);
        return (
          <Fragment key={scene.kind}>
            <header>
              <h2>{scene.title}</h2>
              <label class="toggle">
                <input
                  type="checkbox"
                  aria-label={LOG_LABELS[scene.kind]}
                  checked={scene.log}
                  onChange={() => update({ [LOG_KEYS[scene.kind]]: !scene.log, zoom: unzoomed })}
                />
                log
              </label>
              {scene.focusable && (
                <label class="toggle">
                  <input
                    type="checkbox"
                    checked={view.showAll}
                    onChange={() => update({ showAll: !view.showAll, zoom: unzoomed })}
                  />
                  all values
                </label>
              )}
              {scene.kind === "rate" && logged > 0 && (
                <span
                  class="chip"
                  title="From a third-party log: the value that the trainer wrote, which can be a step off the one applied."
                >
                  as logged
                  {logged < stack.runs.length && ` in ${logged} of ${stack.runs.length} runs`}
                </span>
              )}
              <Legend scene={scene} />
            </header>
            <Plot
              scene={scene}
              left={left}
              overlay={overlay}
              zoomed={zoomed}
              labelled={index === scenes.length - 1}
              empty={emptyText(scene)}
              onHover={setHover}
              onPick={pick}
              onZoom={(x, y) => setZoom(scene, x, y)}
              onReset={reset}
              onKeyDown={(event) => onKeyDown(scene, event)}
            >
              {told && told.hover.kind === scene.kind && (
                <Tooltip {...told} scenes={scenes} dashboard={dashboard} />
              )}
            </Plot>
          </Fragment>
        );
      })}
      <footer style={{ paddingLeft: `${left}px` }}>
        <span class="unit">
          {stack.unit}
          {zoom && ` ${formatX(zoom[0], stack.unit)} – ${formatX(zoom[1], stack.unit)}`}
        </span>
        {zoomed ? (
          <button type="button" class="link" onClick={reset}>
            Reset zoom
          </button>
        ) : (
          <span>Drag to zoom x, y or both</span>
        )}
      </footer>
    </section>
  );
}
