import { h } from "preact";
import { formatCount, formatValue, plural } from "../format";
import type { Dashboard } from "../state/dashboard";
import { withRun } from "../state/runs";
import type { RunSummary } from "../types";
import { Icon, usePages } from "./widgets";

interface Props {
  dashboard: Dashboard;
  onSpotlight(run: string | null): void;
}

/** The runs, ranked by their best value. */
export function RunList({ dashboard, onSpotlight }: Props) {
  const { matching, checked, view, update } = dashboard;
  const { rows, pager, setPage } = usePages(matching, 50, "runs");
  const checkedRuns = new Set(checked);
  const all = checked.length === matching.length;

  return (
    <nav class="runs" aria-label="Runs">
      <label class="filter">
        <Icon name="search" />
        <input
          type="search"
          placeholder="Filter runs (regex)"
          aria-label="Filter runs"
          value={view.filter}
          onInput={(event) => {
            update({ filter: event.currentTarget.value });
            setPage(0);
          }}
        />
      </label>
      <div class="run-row head">
        <input
          type="checkbox"
          aria-label="Check all runs"
          checked={all && checked.length > 0}
          indeterminate={!all && checked.length > 0}
          onChange={() => update({ checked: all ? "none" : "all", on: [], off: [] })}
        />
        <span>
          {!all && `${formatCount(checked.length)} of `}
          {plural(matching.length, "run")}
        </span>
        <span class="number">Best</span>
      </div>
      <ol onMouseLeave={() => onSpotlight(null)}>
        {rows.map((run) => (
          <RunRow
            key={run.name}
            run={run}
            checked={checkedRuns.has(run)}
            dashboard={dashboard}
            onSpotlight={onSpotlight}
          />
        ))}
        {!rows.length && <li class="none muted">No run matches the filter.</li>}
      </ol>
      {pager}
    </nav>
  );
}

/** Lets a long name wrap between its parts, and not inside "1e-04". */
function breakable(name: string) {
  return name.split(/(?<=[/,_])/).flatMap((part) => [part, h("wbr", null)]);
}

function RunRow(props: Props & { run: RunSummary; checked: boolean }) {
  const { run, checked, dashboard } = props;
  const { name, best, last } = run;
  const { view, update } = dashboard;
  const problems = run.findings.filter((finding) => finding.problem);
  const selected = run === dashboard.selectedRun;
  const place =
    best &&
    (best.epoch === null ? `step ${formatCount(best.step)}` : `epoch ${formatCount(best.epoch)}`);
  const end = best?.epoch === null ? run.steps : run.epochs;

  return (
    <li
      class={`run-row ${selected ? "selected" : ""}`}
      onMouseEnter={() => props.onSpotlight(name)}
    >
      <input
        type="checkbox"
        aria-label={`Show ${name}`}
        style={{ "--tick": dashboard.colorOf(name) }}
        checked={checked}
        onChange={() => update(withRun(view, name, !checked))}
      />
      <button
        type="button"
        class="name"
        aria-current={selected}
        onClick={() =>
          update({ ...(checked ? {} : withRun(view, name, true)), run: name, checkpoint: null })
        }
      >
        {breakable(name)}
      </button>
      <b class="number">{formatValue(best?.value)}</b>
      <small class="place">
        {place ? `${place}${end ? ` of ${formatCount(end)}` : ""}` : plural(run.steps, "step")}
        {problems.length > 0 && (
          <span class="problems" title={problems.map(({ code }) => code).join(", ")}>
            <Icon name="warning" />
            {problems.length}
          </span>
        )}
        <button
          type="button"
          class="link only"
          aria-label={`Show only ${name}`}
          onClick={() => update({ checked: "none", on: [name], off: [] })}
        >
          only
        </button>
      </small>
      <small class="number">{last !== null && `last ${formatValue(last)}`}</small>
    </li>
  );
}
