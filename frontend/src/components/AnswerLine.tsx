import { formatCount, formatValue } from "../format";
import type { Dashboard } from "../state/dashboard";
import { useCheckpoint } from "../state/requests";
import type { Best } from "../types";
import { CopyButton, StatusChip, Swatch } from "./widgets";

/** The best epoch among the checked runs, and the code that brings it back. */
export function AnswerLine({ dashboard }: { dashboard: Dashboard }) {
  const { answer } = dashboard;
  const offered = useCheckpoint(answer?.restorable?.checkpoint ?? null, dashboard);
  if (!answer) {
    return (
      <header class="answer">
        <p class="line muted">{whyNoAnswer(dashboard)}</p>
      </header>
    );
  }

  const { best, restorable } = answer;
  const snippet = offered.data?.snippets.restore;
  const trouble = snippet && "error" in snippet ? snippet.error : offered.error?.message;
  const copy = (
    <CopyButton
      primary
      label="Copy restore snippet"
      text={snippet && "code" in snippet ? snippet.code : null}
    />
  );
  return (
    <header class="answer">
      <div class="line best">
        <span class="lead">
          <i class="symbol star" />
          Best
        </span>
        <Facts best={best} dashboard={dashboard} />
        {restorable === best && copy}
      </div>
      {restorable !== best && (
        <div class="line fallback">
          <span class="lead">
            That epoch cannot be restored
            {restorable ? ". The best that can:" : ", nor can any other of the checked runs."}
          </span>
          {restorable && <Facts best={restorable} dashboard={dashboard} />}
          {restorable && copy}
        </div>
      )}
      {trouble && <p class="line fallback">{trouble}</p>}
    </header>
  );
}

function Facts({ best, dashboard }: { best: Best; dashboard: Dashboard }) {
  const { run, epoch, step, metric, value, checkpoint } = best;
  return (
    <button type="button" class="facts" onClick={() => dashboard.select(run, checkpoint?.id)}>
      <b class="run">
        <Swatch color={dashboard.colorOf(run)} />
        {run}
      </b>{" "}
      {epoch !== null && (
        <span>
          epoch <b>{formatCount(epoch)}</b>{" "}
        </span>
      )}
      <span>
        step <b>{formatCount(step)}</b>{" "}
      </span>
      <span>
        {metric} <b>{formatValue(value)}</b>{" "}
      </span>
      {checkpoint ? (
        <span title={checkpoint.path}>
          <code>{checkpoint.name}</code> <StatusChip status={checkpoint.status} />
        </span>
      ) : (
        <span>
          <span class="chip">no checkpoint</span>
        </span>
      )}
    </button>
  );
}

function whyNoAnswer({ checked, overview: { metric, mode } }: Dashboard): string {
  if (!checked.length) return "Check a run to see its best epoch.";
  if (metric === null) return "No run has logged a metric yet, so there is no best epoch.";
  if (mode === null) return `Is a lower or a higher ${metric} better? Choose min or max below.`;
  return `No checked run has a finite ${metric} yet.`;
}
