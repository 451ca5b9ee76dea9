import { useState } from "preact/hooks";
import { plural } from "../format";
import type { Dashboard } from "../state/dashboard";
import { SMOOTHINGS } from "../state/view";
import { ExportMenu } from "./ExportMenu";
import { Choice, Icon, Notice } from "./widgets";

/** The row of controls: the metric, the x axis, the training curve, an extra chart and export. */
export function Toolbar({ dashboard }: { dashboard: Dashboard }) {
  const { overview, view, update, unknown } = dashboard;
  // A control shows a choice at once, ahead of the answer to it.
  const chosen = (name: string | null) => (name === null || unknown.includes(name) ? null : name);
  const metric = chosen(view.metric) ?? overview.metric;
  const mode = (chosen(view.metric) === view.metric && view.mode) || overview.mode;
  const { extra } = dashboard.curvesQuery;
  const smoothing = view.smoothing ?? overview.smoothing;
  const problems = dashboard.findings.filter(({ problem }) => problem).length;
  const [failure, setFailure] = useState<string | null>(null);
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
          onChange={(axis) => update({ axis })}
        />
      </div>
      {dashboard.curves.data.some((run) => run.twin) && (
        <div class="field">
          <label class="toggle">
            <input
              type="checkbox"
              checked={dashboard.twin}
              onChange={() => update({ twin: !dashboard.twin })}
            />
            Training curve
          </label>
          <input
            type="range"
            aria-label="Smoothing"
            title="Smoothing of the training curve"
            aria-valuetext={String(smoothing)}
            disabled={!dashboard.twin}
            max={SMOOTHINGS.length - 1}
            value={SMOOTHINGS.indexOf(smoothing)}
            onInput={(event) =>
              update({ smoothing: SMOOTHINGS[event.currentTarget.valueAsNumber] ?? 0 })
            }
          />
          <output>{smoothing ? `smoothed ${smoothing}` : "not smoothed"}</output>
        </div>
      )}
      {overview.metrics.length > Number(metric !== null) && (
        <select
          aria-label="Extra chart"
          class="extra"
          value={extra ?? ""}
          onChange={(event) => update({ extra: event.currentTarget.value || null })}
        >
          <option value="">{extra ? "No extra chart" : "Add a chart…"}</option>
          {overview.metrics.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      )}
      {problems > 0 && (
        <button
          type="button"
          class="problems"
          aria-label={`Show the ${plural(problems, "problem")}`}
          title={`Show the ${plural(problems, "problem")}`}
          onClick={() => document.querySelector(".findings")?.scrollIntoView({ block: "nearest" })}
        >
          <Icon name="warning" />
          {problems}
        </button>
      )}
      <ExportMenu dashboard={dashboard} onFailure={setFailure} />
      {failure && (
        <Notice kind="error">
          {failure}{" "}
          <button type="button" class="link" onClick={() => setFailure(null)}>
            Dismiss
          </button>
        </Notice>
      )}
    </div>
  );
}
