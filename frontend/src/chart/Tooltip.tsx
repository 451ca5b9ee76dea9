import { RunLabel, StatusChip, Swatch } from "../components/widgets";
import { formatCount, formatRate, formatValue, formatX } from "../format";
import { MARGIN } from "./frame";
import type { Role } from "./layers";
import type { Hover, Reading } from "./probe";
import type { Scene } from "./scene";

interface Props {
  hover: Hover;
  readings: Reading[];
  scenes: Scene[];
  metric: string;
}

/** How near a flag has to be for its text to show, as a share of the window. */
const FLAG_REACH = 0.015;

export function Tooltip({ hover, readings, scenes, metric }: Props) {
  const [scene] = scenes;
  if (!scene) return null;
  const { window, unit } = scene;
  const span = window[1] - window[0];

  const twin = readings.find(({ trace }) => trace.role === "twin")?.trace.label;
  const titles = { metric, twin, rate: "rate", plan: "plan" };
  const columns = (["metric", "twin", "rate", "plan"] as const).filter((role) =>
    readings.some(({ trace }) => trace.role === role),
  );
  const runs = [...new Map(readings.map(({ layer }) => [layer.run, layer.color]))];
  const own = readings.filter(({ layer }) => layer.run === hover.layer.run);
  const groups = own.filter(({ trace }) => trace.role === "group");
  const exact = own.filter(({ x }) => x === hover.x);
  const place = new Map([[unit, formatX(hover.x, unit)]]);
  const { step, epoch } = hover.pin?.checkpoint ?? exact[0] ?? {};
  if (typeof step === "number" && ["epoch", "time"].includes(unit))
    place.set("step", formatCount(step));
  if (typeof epoch === "number" && unit !== "epoch") place.set("epoch", formatCount(epoch));
  const flags = scenes
    .flatMap(({ layers }) => layers.filter(({ run }) => runs.some(([name]) => name === run)))
    .flatMap(({ flags, color }) => flags.map((flag) => ({ ...flag, color })))
    .filter(({ x }) => Math.abs(x - hover.x) <= FLAG_REACH * span);

  function cell(reading: Reading | undefined, role: Role) {
    if (!reading) return <td key={role} />;
    const format = reading.kind === "rate" ? formatRate : formatValue;
    const elsewhere = formatX(reading.x, unit) !== formatX(hover.x, unit);
    return (
      <td key={role} class="number">
        {reading.y === null ? "not finite" : format(reading.y)}
        {elsewhere && <small> @{formatX(reading.x, unit)}</small>}
      </td>
    );
  }

  const share = (hover.x - window[0]) / span;
  const crosshair = `${MARGIN.left}px + ${share} * (100% - ${MARGIN.left + MARGIN.right}px)`;
  // The spacer gives way where the tooltip would not fit beside the crosshair.
  const spacer = share < 0.5 ? `calc(${crosshair} + 16px)` : `calc(100% - (${crosshair}) + 16px)`;

  return (
    <div class={`tooltip-track ${share < 0.5 ? "" : "flipped"}`}>
      <div style={{ flexBasis: spacer }} />
      <div class="tooltip" role="status">
        <b>{[...place].map((entry) => entry.join(" ")).join(" · ")}</b>
        <table>
          <tr>
            <td />
            {columns.map((role) => (
              <th key={role} class="number">
                {titles[role]}
              </th>
            ))}
          </tr>
          {runs.flatMap(([run, color]) => {
            const row = readings.filter(({ layer }) => layer.run === run);
            const hovered = run === hover.layer.run;
            return [
              <tr key={run} class={hovered ? "hovered" : ""}>
                <td>
                  <RunLabel name={run} color={color} />
                  {row.some(({ trace }) => trace.line.abandoned) && <small> abandoned</small>}
                </td>
                {columns.map((role) =>
                  cell(
                    row.find(({ trace }) => trace.role === role),
                    role,
                  ),
                )}
              </tr>,
              ...(hovered ? groups : []).map((reading) => (
                <tr key={reading.trace}>
                  <td class="group">{reading.trace.label}</td>
                  {columns.map((role) => cell(role === "rate" ? reading : undefined, role))}
                </tr>
              )),
            ];
          })}
        </table>
        {flags.slice(0, 4).map((flag) => (
          <p key={`${flag.color}${flag.label}`}>
            <Swatch color={flag.color} />
            {flag.label}
          </p>
        ))}
        {hover.pin && (
          <p>
            <code>{hover.pin.checkpoint.name}</code>{" "}
            <StatusChip status={hover.pin.checkpoint.status} />
          </p>
        )}
      </div>
    </div>
  );
}
