import { useLayoutEffect, useRef } from "preact/hooks";
import { Doubt, RunLabel, StatusChip, Swatch } from "../components/widgets";
import { formatCount, formatRate, formatValue, formatX } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { Role } from "./layers";
import { isAt, type Reading } from "./probe";
import type { Told } from "./readings";
import type { Scene } from "./scene";

interface Props extends Told {
  scenes: Scene[];
  dashboard: Dashboard;
}

const COLUMNS = ["metric", "twin", "smooth", "rate", "plan", "extra"] as const;
/** How near a flag has to be for its text to show, as a share of the window. Chosen by eye. */
const FLAG_REACH = 0.015;
/** The pixels between the crosshair and the tooltip. */
const GAP = 16;

/**
 * Returns a ref that keeps the tooltip beside the crosshair, on the side with more room, and within
 * what is scrolled into view. `share` is the crosshair's place, from 0 at the left to 1.
 */
function usePlacement(share: number) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const tooltip = element.current;
    const area = tooltip?.parentElement?.getBoundingClientRect();
    if (!tooltip || !area) return;
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const crosshair = area.left + share * area.width;
    const fitsRight = crosshair + GAP + width < innerWidth;
    const onRight = share < 0.5 ? fitsRight : crosshair - GAP < width && fitsRight;
    const left = onRight ? crosshair + GAP : crosshair - GAP - width;
    const visibleTop = tooltip.closest(".workspace")?.getBoundingClientRect().top ?? 0;
    const top = Math.min(Math.max(area.top, visibleTop + 4), innerHeight - height - 4);
    tooltip.style.translate = `${Math.round(Math.max(left, 0))}px ${Math.round(Math.max(top, 0))}px`;
  });
  return element;
}

/** Splits one run's readings of rates into the run's own rate and its other groups' rates. */
function ratesIn(row: Reading[]) {
  const rates = row.filter(({ trace }) => trace.role === "rate" || trace.role === "group");
  const leading = ({ trace, step }: Reading) =>
    trace.leads.some(({ first, last }) => first <= step && step <= last);
  const rate = rates.find(leading) ?? rates.find(({ trace }) => trace.role === "rate");
  return { rate, others: rates.filter(({ trace }) => trace.label !== rate?.trace.label) };
}

/** Finds the planned rate of the same groups as `rate`, or the first plan if there is no rate. */
function planBeside(row: Reading[], rate: Reading | undefined): Reading | undefined {
  const fits = (group: string) => !rate || rate.trace.groups.includes(group);
  return row.find(({ trace }) => trace.role === "plan" && trace.groups.some(fits));
}

/** The box beside the crosshair, with a row of values for each run and the flags near it. */
export function Tooltip({ hover, readings, scenes, dashboard }: Props) {
  const { window, unit } = scenes[0] ?? { window: [0, 1] as const, unit: "step" };
  const span = window[1] - window[0];
  const element = usePlacement((hover.x - window[0]) / span);

  const titles = {
    metric: dashboard.overview.metric,
    twin: readings.find(({ trace }) => trace.role === "twin")?.trace.label,
    smooth: "smoothed",
    rate: "rate",
    plan: "plan",
    extra: dashboard.view.extra,
  };
  const columns = COLUMNS.filter((role) =>
    readings.some(({ trace }) => (trace.role === "group" ? "rate" : trace.role) === role),
  );
  const runs = [...new Set(readings.map(({ layer }) => layer.run))];
  const own = readings.filter(({ layer }) => layer.run === hover.layer.run);
  const place = new Map([[unit, formatX(hover.x, unit)]]);
  const epoch =
    hover.pin?.checkpoint.epoch ?? own.find((one) => isAt(one, hover) && one.epoch !== null)?.epoch;
  if (["epoch", "time"].includes(unit)) place.set("step", formatCount(hover.step));
  if (typeof epoch === "number" && unit !== "epoch") place.set("epoch", formatCount(epoch));
  const flags = scenes
    .flatMap(({ layers }) => layers.filter(({ run }) => runs.includes(run)))
    .flatMap(({ flags, color }) => flags.map((flag) => ({ ...flag, color })))
    .filter(({ x }) => Math.abs(x - hover.x) <= FLAG_REACH * span);

  /**
   * Words the place of a point that is not at the crosshair. A rounded epoch or time would hide how
   * far off it is, so most points are placed by step.
   */
  function whereElse({ x, step }: Reading): string {
    const whole = unit !== "time" && Number.isInteger(x);
    return whole ? formatCount(x) : `step ${formatCount(step)}`;
  }

  function cell(reading: Reading | undefined, role: Role) {
    if (!reading) return <td key={role} />;
    const format = reading.kind === "rate" ? formatRate : formatValue;
    return (
      <td key={role} class="number">
        {reading.y === null ? "not finite" : format(reading.y)}
        {!isAt(reading, hover) && <small> @{whereElse(reading)}</small>}
      </td>
    );
  }

  return (
    <div ref={element} class="tooltip" role="status">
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
        {runs.flatMap((run) => {
          const row = readings.filter(({ layer }) => layer.run === run);
          const hovered = run === hover.layer.run;
          const { rate, others } = ratesIn(row);
          const plan = rate || !others.length ? planBeside(row, rate) : undefined;
          const first = (role: Role) => row.find(({ trace }) => trace.role === role);
          const cells = (values: Partial<Record<Role, Reading>>) =>
            columns.map((role) => cell(values[role], role));
          const metrics = Object.fromEntries(columns.map((role) => [role, first(role)]));
          return [
            <tr key={run} class={hovered ? "hovered" : ""}>
              <td>
                <RunLabel name={dashboard.shortLabelOf(run)} color={dashboard.colorOf(run)} />
                {row.some(({ trace }) => trace.line.abandoned) && <small> abandoned</small>}
              </td>
              {cells({ ...metrics, rate, plan })}
            </tr>,
            ...(hovered ? others : []).map((other) => (
              <tr key={other.trace.label}>
                <td class="group">{other.trace.label}</td>
                {cells({ rate: other, plan: planBeside(row, other) })}
              </tr>
            )),
          ];
        })}
      </table>
      {flags.slice(0, 4).map((flag) => (
        <p key={`${flag.color}${flag.label}`}>
          <Swatch color={flag.color} />
          {flag.label} <small>step {formatCount(flag.step)}</small>
        </p>
      ))}
      {hover.pin && (
        <p>
          <code>{hover.pin.checkpoint.name}</code>{" "}
          <StatusChip checkpoint={hover.pin.checkpoint} quiet={hover.pin.quiet} />
          <Doubt of={hover.pin.checkpoint} />
        </p>
      )}
    </div>
  );
}
