import { h } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { formatCount, formatValue, plural } from "../format";
import type { Dashboard } from "../state/dashboard";
import { shortLabels } from "../state/labels";
import { withRuns } from "../state/runs";
import type { RunSummary } from "../types";
import { Icon, usePages } from "./widgets";

interface Props {
  dashboard: Dashboard;
  onSpotlight(run: string | null): void;
}

/** How many rows each key moves the focus by. */
const ROW_KEYS: Record<string, number> = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 10,
  PageUp: -10,
  End: Infinity,
  Home: -Infinity,
};

/** The list of runs, ranked by their best value, with its filter and its checkboxes. */
export function RunList({ dashboard, onSpotlight }: Props) {
  const { matching, checked, view, update } = dashboard;
  const { rows, pager, start } = usePages(matching, 50, "runs", dashboard.subject);
  const short = useMemo(() => shortLabels(matching), [matching]);
  const checkedRuns = new Set(checked);
  const all = checked.length === matching.length;
  const list = useRef<HTMLOListElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: other rows start from the top.
  useLayoutEffect(() => list.current?.scrollTo(0, 0), [dashboard.subject, start]);

  // Tab stops at one row only, so that the charts are a few presses away; the arrows change rows.
  const [focused, setFocused] = useState<string | null>(null);
  const named = (name?: string | null) => rows.find((run) => run.name === name);
  const stop = named(focused) ?? named(dashboard.selectedRun?.name) ?? rows[0];
  function onKeyDown(event: KeyboardEvent): void {
    const stride = ROW_KEYS[event.key];
    const control = event.target as HTMLElement;
    const alike = [
      ...(list.current?.querySelectorAll<HTMLElement>(`[class="${control.className}"]`) ?? []),
    ];
    if (!stride) return;
    event.preventDefault();
    alike[Math.max(0, Math.min(alike.indexOf(control) + stride, alike.length - 1))]?.focus();
  }

  function checkAll(): void {
    const names = matching.map(({ name }) => name);
    const whole = matching.length === dashboard.overview.runs.length;
    update(
      whole ? { checked: all ? "none" : "all", on: [], off: [] } : withRuns(view, names, !all),
    );
  }

  return (
    <nav class="runs" aria-label="Runs">
      <label class="filter">
        <Icon name="search" />
        <input
          type="search"
          placeholder="Filter runs (regex)"
          aria-label="Filter runs"
          value={view.filter}
          onInput={(event) => update({ filter: event.currentTarget.value })}
        />
      </label>
      <div class="run-row head">
        <input
          type="checkbox"
          aria-label="Check all runs"
          checked={all && checked.length > 0}
          indeterminate={!all && checked.length > 0}
          onChange={checkAll}
        />
        <span>
          {!all && `${formatCount(checked.length)} of `}
          {plural(matching.length, "run")}
        </span>
        <span class="number">Best</span>
      </div>
      <ol ref={list} onKeyDown={onKeyDown} onMouseLeave={() => onSpotlight(null)}>
        {rows.map((run) => (
          <RunRow
            key={run.name}
            run={run}
            text={short.get(run.name) ?? run.label}
            checked={checkedRuns.has(run)}
            tabIndex={run === stop ? 0 : -1}
            onFocus={() => setFocused(run.name)}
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

/** Marks where a long name may wrap: between its parts, and not inside "1e-04". */
function breakable(name: string) {
  return name.split(/(?<=[/,_])/).flatMap((part) => [part, h("wbr", null)]);
}

interface RowProps extends Props {
  run: RunSummary;
  /** The run's label, without the words that all listed runs share if it is long. */
  text: string;
  checked: boolean;
  tabIndex: number;
  onFocus(): void;
}

function RunRow(props: RowProps) {
  const { run, checked, dashboard, tabIndex } = props;
  const { name, label, best, last } = run;
  const { view, update } = dashboard;
  const problems = run.findings.filter((finding) => finding.problem);
  const death = dashboard.deathOf(name);
  const selected = run === dashboard.selectedRun;
  const place =
    best &&
    (best.epoch === null ? `step ${formatCount(best.step)}` : `epoch ${formatCount(best.epoch)}`);
  const end = best?.epoch === null ? run.steps : run.epochs;

  return (
    <li
      class={`run-row ${selected ? "selected" : ""}`}
      onMouseEnter={() => props.onSpotlight(name)}
      onFocusIn={props.onFocus}
    >
      <input
        type="checkbox"
        class="check"
        tabIndex={tabIndex}
        aria-label={`Show ${label}`}
        style={{ "--tick": dashboard.colorOf(name) }}
        checked={checked}
        onChange={() => update(withRuns(view, [name], !checked))}
      />
      <button
        type="button"
        class="name"
        title={label}
        tabIndex={tabIndex}
        aria-current={selected}
        onClick={() =>
          update({ ...(checked ? {} : withRuns(view, [name], true)), run: name, checkpoint: null })
        }
      >
        {breakable(props.text)}
      </button>
      <b class="number">{formatValue(best?.value)}</b>
      <small class="place">
        {death ? (
          <span class="dead">✕ {death}</span>
        ) : (
          <span>
            {place ? `${place}${end ? ` of ${formatCount(end)}` : ""}` : plural(run.steps, "step")}
          </span>
        )}
        {problems.length > 0 && (
          <span class="problems" title={problems.map(({ code }) => code).join(", ")}>
            <Icon name="warning" />
            {problems.length}
          </span>
        )}
        <button
          type="button"
          class="link only"
          tabIndex={tabIndex}
          aria-label={`Show only ${label}`}
          onClick={() => update({ checked: "only", on: [name], off: [] })}
        >
          only
        </button>
        <span class="number">{last !== null && `last ${formatValue(last)}`}</span>
      </small>
    </li>
  );
}
