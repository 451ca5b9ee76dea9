import type { Dashboard } from "../state/dashboard";
import { ExportMenu } from "./ExportMenu";
import { Choice } from "./widgets";

export function Toolbar({ dashboard }: { dashboard: Dashboard }) {
  const { overview, query, view, update } = dashboard;
  const logToggle = (key: "logMetric" | "logRate", label: string) => (
    <label class="toggle">
      <input type="checkbox" checked={view[key]} onChange={() => update({ [key]: !view[key] })} />
      {label}
    </label>
  );
  return (
    <div class="toolbar">
      {overview.metric !== null && (
        <div class="field">
          <label for="metric">Metric</label>
          <select
            id="metric"
            value={overview.metric}
            onChange={(event) => update({ metric: event.currentTarget.value, mode: null })}
          >
            {[...new Set([...overview.metrics, overview.metric])].map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
          <Choice
            label="Better is"
            options={["min", "max"]}
            value={overview.mode}
            onChange={(mode) => update({ metric: overview.metric, mode })}
          />
        </div>
      )}
      {overview.rate_tags.length > 0 && (
        <div class="field">
          <label for="rate">Rate tag</label>
          <select
            id="rate"
            value={query.rate ?? ""}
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
        {logToggle("logMetric", "Log metric")}
        {logToggle("logRate", "Log LR")}
      </div>
      <ExportMenu dashboard={dashboard} />
    </div>
  );
}
