import type { ChartKind, Layer } from "./layers";

/** Explains the strokes and markers that are on the chart, and no others. */
export function Legend({ kind, layers }: { kind: ChartKind; layers: Layer[] }) {
  const traces = layers.flatMap((layer) => layer.traces);
  const twin = traces.find(({ role }) => role === "twin");
  const statuses = new Set(layers.flatMap(({ pins }) => pins.map((pin) => pin.checkpoint.status)));
  const entries: [shown: boolean, symbol: string, text: string][] = [
    [twin !== undefined, "faint", `${twin?.label} (training)`],
    [kind === "metric" && traces.some(({ line }) => line.abandoned), "branch", "abandoned"],
    [traces.some(({ role }) => role === "plan"), "dashed", "plan"],
    [traces.some(({ role }) => role === "group"), "thin", "smaller group"],
    [layers.some(({ band }) => band), "band", "other groups"],
    [layers.some(({ flags }) => flags.some((flag) => flag.kind === "drop")), "drop", "drop"],
    [layers.some(({ best }) => best), "star", "best"],
    [[...statuses].some((status) => !["missing", "overwritten"].includes(status)), "dot", "saved"],
    [statuses.has("missing"), "ring", "missing"],
    [statuses.has("overwritten"), "bang", "overwritten"],
  ];
  return (
    <ul class="legend">
      {entries
        .filter(([shown]) => shown)
        .map(([, symbol, text]) => (
          <li key={symbol}>
            <i class={`symbol ${symbol}`} />
            {text}
          </li>
        ))}
    </ul>
  );
}
