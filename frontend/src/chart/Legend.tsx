import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { usePixelRatio } from "../host/page";
import { type KeyEntry, keyOf, SYMBOL_SIZE } from "./key";
import type { Scene } from "./scene";

function Entry({ text, draw }: KeyEntry) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const ratio = usePixelRatio();
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context) return;
    const size = Math.round(SYMBOL_SIZE * ratio);
    context.canvas.width = context.canvas.height = size;
    context.setTransform(ratio, 0, 0, ratio, size / 2, size / 2);
    draw(context);
  }, [draw, ratio]);
  return (
    <li>
      <canvas ref={canvas} />
      {text}
    </li>
  );
}

/** The row beside a chart's title that explains its strokes and markers. */
export function Legend({ scene }: { scene: Scene }) {
  const entries = useMemo(() => keyOf(scene), [scene]);
  return (
    <ul class="legend">
      {entries.map((entry) => (
        <Entry key={entry.text} {...entry} />
      ))}
    </ul>
  );
}
