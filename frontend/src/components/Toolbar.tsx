import type { Dashboard } from "../state/dashboard";
import { ExportMenu } from "./ExportMenu";
import { Choice } from "./widgets";

export function Toolbar({ dashboard }: { dashboard: Dashboard }) {
  const { overview, view, update, unknown } = dashboard;
  // A control shows a choice at once, ahead of the answer to it.
  const chosen = (name: string | null) => (name === null || unknown.includes(name) ? null : name);
  const metric = chosen(view.metric) ?? overview.metric;
  const mode = (chosen(view.metric) === view.metric && view.mode) || overview.mode;
  const toggle = (key: "logMetric" | "logRate" | "twin", label: string) => (
    <label class="toggle">
      <input type="checkbox" checked={view[key]} onChange={() => update({ [key]: !view[key] })} />
      {label}
    </label>
  );
  return (
    <div class="toolbar">
      {metric !== null && (
        <div class="field">
          <label for="metric">Metric</label>
          <select
            id="metric"
            value={metric}
            onChange={(event) => update({ metric: event.currentTarget.value, mode: null })}
          >
            {[...new Set([...overview.metrics, metric])].map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
          <Choice
            label="Better is"
            options={["min", "max"]}
            value={mode}
            onChange={(better) => update({ metric, mode: better })}
          />
        </div>
      )}
      {overview.rate_tags.length > 0 && (
        <div class="field">
          <label for="rate">Rate tag</label>
          <select
            id="rate"
            value={chosen(view.rate) ?? ""}
            onChange={(event) => update({ rate: event.currentTarget.value || null })}
          >
            <option value="">automatic</option>
            {overview.rate_tags.map((tag) => (
              <option key={tag} value={tag}>
                {tag}
              </option>
            ))}
          </select>
        </div>
      )}
      <div class="field">
        <span>X axis</span>
        <Choice
          label="X axis"
          options={["step", "epoch", "time"]}
          value={view.axis}
          onChange={(axis) => update({ axis, zoom: {} })}
        />
      </div>
      <div class="field">
        {toggle("logMetric", "Log metric")}
        {toggle("logRate", "Log LR")}
        {dashboard.curves.data.some((run) => run.twin) && toggle("twin", "Training curve")}
      </div>
      <ExportMenu dashboard={dashboard} />
    </div>
  );
}
