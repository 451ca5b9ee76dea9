import { useRef } from "preact/hooks";
import { formatBytes, formatCount, formatRate, formatValue } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { CheckpointDetail } from "../types";
import { Code } from "./Code";
import { Properties, type Property } from "./Properties";
import { Choice, CopyButton, Notice, StatusChip, Swatch } from "./widgets";

/** Beyond this many groups, the overall rate stands for them. */
const LISTED_RATES = 4;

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

/** The selected checkpoint and its snippets. */
export function CheckpointPanel({ dashboard }: { dashboard: Dashboard }) {
  const { selected, selectedKey, selectedRun, view, update } = dashboard;
  // The one before stays, with nothing to copy, until the next has come: the panel does not jump.
  const shown = useRef(selected.data);
  if (selected.data || !selected.pending) shown.current = selected.data;
  const checkpoint = shown.current;
  if (!checkpoint) {
    return (
      <section class="checkpoint" aria-busy={selected.pending}>
        <h2>Checkpoint</h2>
        {selected.error ? (
          <Notice kind="error">{selected.error.message}</Notice>
        ) : (
          <p class="muted">
            {selectedKey && "Loading…"}
            {!selectedKey &&
              selectedRun &&
              `${selectedRun.name} has no checkpoint of its best epoch.`}
            {!selectedRun && "No run is checked."}
          </p>
        )}
      </section>
    );
  }

  const { run, epoch, step, path, status, note } = checkpoint;
  const snippet = checkpoint.snippets[view.snippet];
  return (
    <section class="checkpoint" aria-busy={selected.pending}>
      <h2>
        Checkpoint <StatusChip status={status} />
      </h2>
      <p class="subject">
        <Swatch color={dashboard.colorOf(run)} />
        <b>{run}</b>
        {epoch !== null && ` · epoch ${formatCount(epoch)}`} · step {formatCount(step)}
      </p>
      <p class="path">
        <code>{path}</code>
      </p>
      {note && <p class="muted">{note}</p>}
      <Properties of={properties(checkpoint)} />
      <div class="snippet-bar">
        <Choice
          look="tabs"
          label="Snippet"
          options={["restore", "resume", "average"]}
          value={view.snippet}
          onChange={(kind) => update({ snippet: kind })}
        />
        <CopyButton label="Copy" text={selected.data && "code" in snippet ? snippet.code : null} />
      </div>
      {"code" in snippet ? (
        <Code code={snippet.code} />
      ) : (
        <Notice kind="info">{snippet.error}</Notice>
      )}
    </section>
  );
}
