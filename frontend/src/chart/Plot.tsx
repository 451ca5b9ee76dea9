import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Range } from "../data/source";
import { usePixelRatio } from "../host/page";
import { MARGIN, paintAxes } from "./axes";
import { type Overlay, paintOverlay, paintScene } from "./paint";
import { type Hover, hoverAt } from "./probe";
import { areaOf, type Scene } from "./scene";

interface Props {
  scene: Scene;
  /** The width in pixels of the left margin, which holds the y labels. */
  left: number;
  /** Whether this chart labels the x axis, as the lowest of a stack does. */
  labelled: boolean;
  overlay: Overlay;
  zoomed: boolean;
  /** The text that is shown when there is nothing to draw. */
  empty: string;
  /** The tooltip, while the crosshair is on this chart. */
  children: ComponentChildren;
  onHover(hover: Hover | null): void;
  onPick(hover: Hover): void;
  /** Called at the end of a drag with the new ranges. Null leaves that axis as it is. */
  onZoom(x: Range | null, y: Range | null): void;
  onReset(): void;
  onKeyDown(event: KeyboardEvent): void;
}

type Spot = readonly [x: number, y: number];

/** A drag along one axis may stray this many pixels along the other. Chosen by eye. */
const STRAY = 28;
/** A drag of fewer pixels than this is a click. Chosen by eye. */
const LEAST_DRAG = 5;
/** The longest pause between the two clicks of a usual double-click. */
const DOUBLE_CLICK_MS = 350;

/** Returns the pixels that a drag covers on each axis; null for an axis that it leaves alone. */
function covered([x0, y0]: Spot, [x1, y1]: Spot): [Range | null, Range | null] {
  const longest = Math.max(Math.abs(x1 - x0), Math.abs(y1 - y0), LEAST_DRAG);
  const span = (a: number, b: number): Range | null =>
    Math.abs(a - b) >= Math.min(longest, STRAY) ? [Math.min(a, b), Math.max(a, b)] : null;
  return [span(x0, x1), span(y0, y1)];
}

/**
 * One chart, which paints its scene on a canvas and reports hovers, clicks, drags and keys. The
 * crosshair has a second canvas on top.
 */
export function Plot(props: Props) {
  const { scene, overlay, labelled, left } = props;
  const holder = useRef<HTMLDivElement>(null);
  const picture = useRef<HTMLCanvasElement>(null);
  const glass = useRef<HTMLCanvasElement>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  const ratio = usePixelRatio();
  const pendingPick = useRef<ReturnType<typeof setTimeout> | undefined>(undefined);
  const [drag, setDrag] = useState<{ from: Spot; to: Spot } | null>(null);

  useLayoutEffect(() => {
    const element = holder.current;
    if (!element) return;
    function measure(): void {
      // A hidden tab has no size.
      if (element?.clientWidth)
        setSize({ width: element.clientWidth, height: element.clientHeight });
    }
    const resizer = new ResizeObserver(measure);
    resizer.observe(element);
    document.fonts.addEventListener("loadingdone", measure);
    return () => {
      document.fonts.removeEventListener("loadingdone", measure);
      resizer.disconnect();
    };
  }, []);

  const bottom = labelled ? MARGIN.labels : MARGIN.bottom;
  const area = areaOf(scene, size.width - left - MARGIN.right, size.height - MARGIN.top - bottom);

  /**
   * Clears a canvas, and returns its context with the origin at the plotting area's corner and CSS
   * pixels for units. Null while the chart has no size.
   */
  function cleared(canvas: HTMLCanvasElement | null): CanvasRenderingContext2D | null {
    const context = area.width > 0 && canvas?.getContext("2d");
    if (!context) return null;
    context.canvas.width = Math.round(size.width * ratio);
    context.canvas.height = Math.round(size.height * ratio);
    context.setTransform(ratio, 0, 0, ratio, left * ratio, MARGIN.top * ratio);
    context.lineJoin = "round";
    return context;
  }

  // biome-ignore lint/correctness/useExhaustiveDependencies: `area` follows from these.
  useLayoutEffect(() => {
    const context = cleared(picture.current);
    if (!context) return;
    paintAxes(context, area, scene, labelled);
    paintScene(context, area, scene);
  }, [scene, size, ratio, left, labelled]);

  // biome-ignore lint/correctness/useExhaustiveDependencies: `area` follows from these.
  useLayoutEffect(() => {
    const context = cleared(glass.current);
    if (context) paintOverlay(context, area, scene, overlay);
  }, [scene, size, ratio, left, labelled, overlay]);

  /** Returns the pointer's place in the plotting area, or the nearest place on its edge. */
  function spotOf({ clientX, clientY }: MouseEvent): Spot {
    const box = holder.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
    const within = (value: number, most: number) => Math.max(0, Math.min(value, most));
    return [
      within(clientX - box.left - left, area.width),
      within(clientY - box.top - MARGIN.top, area.height),
    ];
  }

  function press(event: PointerEvent): void {
    if (event.button) return;
    clearTimeout(pendingPick.current);
    holder.current?.setPointerCapture(event.pointerId);
    setDrag({ from: spotOf(event), to: spotOf(event) });
  }

  function move(event: PointerEvent): void {
    const to = spotOf(event);
    if (drag) setDrag({ from: drag.from, to });
    const dragging = drag && covered(drag.from, to).some(Boolean);
    props.onHover(dragging ? null : hoverAt(scene, area, ...to));
  }

  function release(event: PointerEvent): void {
    if (!drag) return;
    setDrag(null);
    const [x, y] = covered(drag.from, spotOf(event));
    if (x || y) {
      props.onZoom(x && [area.xAt(x[0]), area.xAt(x[1])], y && [area.yAt(y[1]), area.yAt(y[0])]);
      return;
    }
    const hover = hoverAt(scene, area, ...spotOf(event));
    // In a zoom, a click may be the first half of the double-click that resets it.
    if (hover && props.zoomed) {
      pendingPick.current = setTimeout(() => props.onPick(hover), DOUBLE_CLICK_MS);
    } else if (hover) props.onPick(hover);
  }

  function reset(): void {
    clearTimeout(pendingPick.current);
    props.onReset();
  }

  const [across, down] = drag ? covered(drag.from, drag.to) : [];
  const [[x0, x1], [y0, y1]] = [across ?? [0, area.width], down ?? [0, area.height]];
  return (
    <div
      ref={holder}
      class={`plot ${scene.kind} ${overlay.hover?.pin ? "on-pin" : ""}`}
      role="application"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: an application takes its own keys.
      tabIndex={0}
      aria-label={`Chart of ${scene.title}. Left and right move, further with Shift. Enter selects. Plus and minus zoom x, up and down zoom y, and 0 resets.`}
      data-title={`${scene.title} by ${scene.unit}`}
      onPointerDown={press}
      onPointerMove={move}
      onPointerUp={release}
      onPointerCancel={() => setDrag(null)}
      onPointerLeave={() => props.onHover(null)}
      onBlur={() => overlay.hover?.kind === scene.kind && props.onHover(null)}
      onDblClick={reset}
      onKeyDown={props.onKeyDown}
    >
      <canvas ref={picture} class="picture" />
      <canvas ref={glass} />
      <div
        class="area"
        style={{ inset: `${MARGIN.top}px ${MARGIN.right}px ${bottom}px ${left}px` }}
      >
        {(across || down) && (
          <div
            class="selection"
            style={{ inset: `${y0}px ${area.width - x1}px ${area.height - y1}px ${x0}px` }}
          />
        )}
        {!scene.scale && <p class="nothing">{props.empty}</p>}
        {props.children}
      </div>
    </div>
  );
}
