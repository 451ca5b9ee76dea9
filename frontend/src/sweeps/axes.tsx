/** The axes of the sweeps' and the range tests' charts: rates on a log x, and values on y. */

import { pairs } from "d3-array";
import { scaleLog } from "d3-scale";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { logTicks, scaleFor } from "../chart/scale";
import type { Range } from "../data/source";
import { formatRate, formatTicks } from "../format";

/** A chart's plotting area in pixels, with the places of rates and values in it. */
export interface Frame {
  x(rate: number): number;
  /** Returns a value's y. Beyond the frame it is on the edge, or up to `overshoot` heights past. */
  y(value: number, overshoot?: number): number;
  left: number;
  right: number;
  top: number;
  bottom: number;
}

interface Props {
  label: string;
  xName: string;
  height: number;
  rates: Range;
  values: Range;
  /** Rates to name on the axis, where they fit; otherwise it names round ones. */
  named?: number[];
  /** The pixels that stay free above the values. */
  headroom?: number;
  /** The pixels that stay free beside the lowest and the highest rate. */
  inset?: number;
  children(frame: Frame): ComponentChildren;
}

/** The pixels that a rate's label needs on the x axis. */
const LABEL_WIDTH = 46;

/** An SVG chart with its grid and labels. `children` draws the data, given the frame. */
export function Axes(props: Props) {
  const { height, rates, named = [], headroom = 0, inset = 22 } = props;
  const holder = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setWidth(holder.current?.clientWidth ?? 0));
    if (holder.current) observer.observe(holder.current);
    return () => observer.disconnect();
  }, []);

  const scale = scaleFor({ low: props.values[0], high: props.values[1], least: 0 }, false);
  const ticks = scale.ticks(5);
  const labels = formatTicks(ticks);
  const left = 22 + 6.5 * Math.max(4, ...labels.map((label) => label.length));
  const [right, top, bottom] = [width - 16, 8 + headroom, height - 36];
  const x = scaleLog(rates, [left + inset, right - inset]);
  const y = (value: number, overshoot = 0) =>
    bottom - Math.min(Math.max(scale.fraction(value), -overshoot), 1 + overshoot) * (bottom - top);
  const namesFit = named.length > 0 && pairs(named).every(([a, b]) => x(b) - x(a) >= LABEL_WIDTH);
  const rateTicks = namesFit ? named : logTicks(rates, (right - left) / (2.5 * LABEL_WIDTH));

  return (
    <div class="rate-chart" ref={holder} style={{ height: `${height}px` }}>
      {width > 0 && (
        <svg width={width} height={height} role="img" aria-label={props.label}>
          {ticks.map((tick, index) => (
            <g key={tick} class="tick">
              <path d={`M${left} ${y(tick)}H${right}`} />
              <text x={left - 6} y={y(tick) + 4} text-anchor="end">
                {labels[index]}
              </text>
            </g>
          ))}
          {rateTicks.map((tick) => (
            <g key={tick} class="tick">
              <path d={`M${x(tick)} ${top}V${bottom}`} />
              <text x={x(tick)} y={bottom + 16} text-anchor="middle">
                {formatRate(Number(tick.toPrecision(3)))}
              </text>
            </g>
          ))}
          <text x={(left + right) / 2} y={height - 4} text-anchor="middle">
            {props.xName}
          </text>
          {props.children({ x, y, left, right, top, bottom })}
        </svg>
      )}
    </div>
  );
}

/** Returns the SVG path that joins these points. */
export function polyline(points: (readonly [x: number, y: number])[]): string {
  return points.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");
}
