import { useLayoutEffect, useRef } from "preact/hooks";
import type uPlot from "uplot";
import { corners, createFrame, type FrameInputs, inArea, plotArea } from "./frame";
import { type Overlay, paintOverlay } from "./paint";
import { type Hover, hoverAt } from "./probe";

interface Props extends FrameInputs {
  title: string;
  /** Whether it labels the x axis, as the lowest of a stack does. */
  labelled: boolean;
  overlay: Overlay;
  /** Shown when there is nothing to draw. */
  empty: string;
  onHover(hover: Hover | null): void;
  onPick(hover: Hover): void;
  onReset(): void;
  onKeyDown(event: KeyboardEvent): void;
}

/** One chart: keeps its two canvases equal to the scene, and reports the pointer. */
export function Plot(props: Props) {
  const { scene, overlay, labelled } = props;
  const holder = useRef<HTMLDivElement>(null);
  const glass = useRef<HTMLCanvasElement>(null);
  const frame = useRef<uPlot | null>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const parent = holder.current;
    if (!parent) return;
    const plot = createFrame(parent, labelled, () => latest.current);
    frame.current = plot;
    const resizer = new ResizeObserver(() => {
      const { clientWidth: width, clientHeight: height } = parent;
      // A hidden tab has no size.
      if (width && height) plot.setSize({ width, height });
    });
    resizer.observe(parent);
    const redraw = () => plot.redraw(false, true);
    document.fonts.addEventListener("loadingdone", redraw);
    return () => {
      document.fonts.removeEventListener("loadingdone", redraw);
      resizer.disconnect();
      plot.destroy();
    };
  }, [labelled]);

  useLayoutEffect(() => {
    frame.current?.setData(corners(scene));
    frame.current?.redraw(false, true);
  }, [scene]);

  useLayoutEffect(() => {
    const [plot, context] = [frame.current, glass.current?.getContext("2d")];
    if (!plot || !context) return;
    // Setting a canvas's size clears it.
    context.canvas.width = plot.ctx.canvas.width;
    context.canvas.height = plot.ctx.canvas.height;
    inArea(plot, context, () => paintOverlay(context, plotArea(plot, scene), scene, overlay));
  }, [scene, overlay]);

  function under({ clientX, clientY }: MouseEvent): Hover | null {
    const plot = frame.current;
    if (!plot) return null;
    const { left, top } = plot.over.getBoundingClientRect();
    return hoverAt(scene, plotArea(plot, scene), clientX - left, clientY - top);
  }

  return (
    <div
      class={`plot ${scene.kind} ${overlay.hover?.pin ? "on-pin" : ""}`}
      role="application"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: an application takes its own keys.
      tabIndex={0}
      aria-label={`Chart of ${props.title}. Arrows move, Enter selects, plus and minus zoom, 0 resets.`}
      data-title={`${props.title} by ${scene.unit}`}
      onMouseMove={(event) => props.onHover(event.buttons ? null : under(event))}
      onMouseLeave={() => props.onHover(null)}
      onBlur={() => props.onHover(null)}
      onClick={(event) => {
        const hover = under(event);
        if (hover?.pin) props.onPick(hover);
      }}
      onDblClick={props.onReset}
      onKeyDown={props.onKeyDown}
    >
      <div ref={holder} class="frame" />
      <canvas ref={glass} class="glass" />
      {!scene.scale && <p class="nothing">{props.empty}</p>}
    </div>
  );
}
