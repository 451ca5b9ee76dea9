/** The frame that both charts share: a log axis of rates, and a linear one of values. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatRate, formatTicks } from "../format";

type Span = readonly [low: number, high: number];

export interface Frame {
  x(rate: number): number;
  /** A value beyond the frame lies on its edge, or at most `overshoot` heights past it. */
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
  rates: Span;
  values: Span;
  /** Rates to name on the axis, where they fit; otherwise it names the powers of ten. */
  named?: number[];
  /** Room above the values. */
  headroom?: number;
  children(frame: Frame): ComponentChildren;
}

const LABEL_WIDTH = 46;

function valueTicks([low, high]: Span, most: number): number[] {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const gap = power * ([1, 2, 5].find((factor) => (high - low) / (factor * power) <= most) ?? 10);
  const first = Math.ceil(low / gap);
  const length = Math.min(Math.floor(high / gap) - first + 1, most + 1);
  return Array.from({ length }, (_, index) => (first + index) * gap);
}

function rateTicks([low, high]: Span, named: number[], x: Frame["x"]): number[] {
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.log10(high) - first + 1 }, (_, index) => first + index);
  const grid = (digits: number[], every = 1) =>
    powers
      .filter((power) => power % every === 0)
      .flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)))
      .filter((rate) => rate >= low && rate <= high);
  const fits = (ticks: number[]) =>
    ticks.length > 0 && ticks.slice(1).every((t, at) => x(t) - x(ticks[at] ?? t) >= LABEL_WIDTH);
  return [named, grid([1, 2, 5]), grid([1, 3]), grid([1]), grid([1], 2)].find(fits) ?? [low, high];
}

function padded([low, high]: Span): Span {
  const room = (high - low) * 0.08 || Math.abs(high) * 0.05 || 1;
  return [low - room, high + room];
}

export function Axes(props: Props) {
  const { height, rates, headroom = 0 } = props;
  const holder = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setWidth(holder.current?.clientWidth ?? 0));
    if (holder.current) observer.observe(holder.current);
    return () => observer.disconnect();
  }, []);

  const [low, high] = padded(props.values);
  const ticks = valueTicks([low, high], 7);
  const labels = formatTicks(ticks);
  const left = 22 + 6.5 * Math.max(4, ...labels.map((label) => label.length));
  const [right, top, bottom] = [width - 16, 8 + headroom, height - 36];
  const decades = Math.log10(rates[1] / rates[0]) || 1;
  const x = (rate: number) =>
    left + 22 + (Math.log10(rate / rates[0]) / decades) * (right - left - 44);
  const y = (value: number, overshoot = 0) =>
    bottom -
    Math.min(Math.max((value - low) / (high - low), -overshoot), 1 + overshoot) * (bottom - top);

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
          {rateTicks(rates, props.named ?? [], x).map((tick) => (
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

export function polyline(points: (readonly [x: number, y: number])[]): string {
  return points.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");
}
