import { useRef } from "preact/hooks";
import { formatBytes, formatPlace, formatRate, formatValue } from "../format";
import type { Dashboard } from "../state/dashboard";
import { freshSnippet } from "../state/snippets";
import type { CheckpointDetail, RunSummary } from "../types";
import { Code } from "./Code";
import { CopyButton } from "./CopyButton";
import { Properties, type Property } from "./Properties";
import { Choice, Failure, Notice, StatusChip, Swatch } from "./widgets";

/** Beyond this many groups, the overall rate stands for them. */
const LISTED_RATES = 4;
/** The most metrics that are offered for a run that lacks the chosen one. */
const OFFERED_METRICS = 8;

function properties({ rates, rate, metrics, size }: CheckpointDetail): Property[] {
  const groups = Object.entries(rates);
  const byGroup = groups.length > 1 && groups.length <= LISTED_RATES;
  return [
    ...Object.entries(metrics).map(([name, value]): Property => [name, formatValue(value)]),
    ...(byGroup ? groups : []).map(
      ([name, value]): Property => [`rate, ${name}`, formatRate(value)],
    ),
    ["rate", byGroup || rate === null ? null : formatRate(rate)],
    ["size", size === null ? null : formatBytes(size)],
  ];
}

/** A notice of why a run's best is absent or cannot be restored, with what there is instead. */
function Account({ run, dashboard }: { run: RunSummary; dashboard: Dashboard }) {
  const { text, offers, metrics } = run.account;
  if (!text) return null;
  return (
    <Notice kind="info">
      <p>{text}</p>
      {offers.map(({ checkpoint, text }) => (
        <button
          key={checkpoint.id}
          type="button"
          class="offer"
          aria-current={checkpoint.id === dashboard.selectedKey?.id}
          onClick={() => dashboard.select(run.name, checkpoint.id)}
        >
          {text}
        </button>
      ))}
      {metrics.slice(0, OFFERED_METRICS).map((metric) => (
        <button
          key={metric}
          type="button"
          class="link metric"
          onClick={() => dashboard.update({ metric, mode: null, run: run.name })}
        >
          Show {metric}
        </button>
      ))}
    </Notice>
  );
}

/** The note for a selected point that has no checkpoint, with a link to the nearest one. */
function Unsaved({ step, dashboard }: { step: number; dashboard: Dashboard }) {
  const run = dashboard.curves.data.find(({ name }) => name === dashboard.selectedRun?.name);
  const [nearest] = (run?.checkpoints ?? [])
    .filter(({ restorable }) => restorable)
    .sort((a, b) => Math.abs(a.step - step) - Math.abs(b.step - step));
  return (
    <p>
      {run?.as_logged
        ? "No file was matched to this point. "
        : "The log records no save of these weights. "}
      {nearest && (
        <button
          type="button"
          class="link"
          onClick={() => dashboard.select(nearest.run, nearest.id)}
        >
          Nearest checkpoint: {formatPlace(nearest)}
        </button>
      )}
    </p>
  );
}

/** A checkpoint's path, scores, rates and size, and the tabs with its snippets. */
function Details({
  checkpoint,
  dashboard,
}: {
  checkpoint: CheckpointDetail;
  dashboard: Dashboard;
}) {
  const { selected, view, update } = dashboard;
  const snippet = checkpoint.snippets[view.snippet];
  const code = selected.data && "code" in snippet ? snippet.code : null;
  return (
    <>
      <p class="path">
        <code>{checkpoint.path}</code>
      </p>
      {checkpoint.doubt ? (
        <p class="doubt">{checkpoint.doubt}</p>
      ) : (
        checkpoint.note && <p class="muted">{checkpoint.note}</p>
      )}
      <Properties of={properties(checkpoint)} />
      <div class="snippet-bar">
        <Choice
          look="tabs"
          label="Snippet"
          options={["restore", "resume", "average"]}
          value={view.snippet}
          onChange={(kind) => update({ snippet: kind })}
        />
        <CopyButton
          label="Copy"
          disabled={code === null}
          subject={view}
          text={() => freshSnippet(dashboard, view.snippet, code, () => checkpoint)}
        />
      </div>
      {"code" in snippet ? (
        <Code code={snippet.code} />
      ) : (
        <Notice kind="info">{snippet.error}</Notice>
      )}
    </>
  );
}

/** The side panel that shows the selected checkpoint and its snippets. */
export function CheckpointPanel({ dashboard }: { dashboard: Dashboard }) {
  const { selected, selectedKey, selectedRun, unsaved } = dashboard;
  // The previous checkpoint stays, with nothing to copy, until the next has come, so that the panel
  // does not jump.
  const shown = useRef(selected.data);
  if (selected.data || !selected.pending || !selectedKey) shown.current = selected.data;
  const checkpoint = shown.current;
  const run = checkpoint?.run ?? selectedRun?.name;
  const place = unsaved
    ? { step: unsaved[0], epoch: unsaved[1] }
    : !checkpoint?.unmatched && checkpoint;
  return (
    <section class="checkpoint" aria-busy={selected.pending}>
      <h2>
        Checkpoint{" "}
        {checkpoint && <StatusChip checkpoint={checkpoint} quiet={dashboard.isQuiet(checkpoint)} />}
        {unsaved && <span class="chip">none</span>}
      </h2>
      {run === undefined ? (
        <p class="muted">No run is checked.</p>
      ) : (
        <p class="subject">
          <Swatch color={dashboard.colorOf(run)} />
          <b>{dashboard.labelOf(run)}</b>
          {place && ` · ${formatPlace(place)}`}
        </p>
      )}
      {unsaved && <Unsaved step={unsaved[0]} dashboard={dashboard} />}
      {selectedRun && (!unsaved || unsaved[0] === selectedRun.best?.step) && (
        <Account run={selectedRun} dashboard={dashboard} />
      )}
      <Failure error={selected.error} retry={dashboard.reload} />
      {checkpoint && <Details checkpoint={checkpoint} dashboard={dashboard} />}
      {!checkpoint && selectedKey && selected.pending && <p class="muted">Loading…</p>}
    </section>
  );
}
