/** Reads the curves route's binary answer. _server/encoding.py writes it. */

import type { Curves, Line, RunCurves } from "../types";

function linesOf(run: RunCurves): Line[] {
  const curves = [run.twin, run.extra, ...run.rates, ...run.plan];
  return [...run.metric, ...run.smoothed, ...curves.flatMap((curve) => curve?.lines ?? [])];
}

/** Decodes the binary answer into what the JSON one holds, with null for a y that is not finite. */
export function decodeCurves(body: ArrayBuffer): Curves {
  const size = Float64Array.BYTES_PER_ELEMENT;
  const numbers = new Float64Array(body, size, new DataView(body).getFloat64(0, true));
  const text = new TextDecoder().decode(new Uint8Array(body, size + numbers.byteLength));
  const curves: Curves = JSON.parse(text);

  /** Returns a column's numbers, given the start and the end that the JSON has in their place. */
  function column([start, end]: (number | null)[]): number[] {
    const view = numbers.subarray(start ?? 0, end ?? 0);
    // A plain loop copies them several times faster than `Array.from`.
    const values: number[] = [];
    for (let i = 0; i < view.length; i++) values.push(view[i] as number);
    return values;
  }

  for (const line of curves.runs.flatMap(linesOf)) {
    line.x = column(line.x);
    line.step = column(line.step);
    line.y = column(line.y).map((value) => (Number.isFinite(value) ? value : null));
  }
  return curves;
}
