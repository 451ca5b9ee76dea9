import { formatCount, formatValue } from "../format";
import { type Dashboard, revealPanel } from "../state/dashboard";
import { useCheckpoint } from "../state/requests";
import { answerAmong } from "../state/runs";
import { freshSnippet } from "../state/snippets";
import { SweepRemark } from "../sweeps";
import type { ShownBest } from "../types";
import { CopyButton } from "./CopyButton";
import { Failure, StatusChip, Swatch } from "./widgets";

/** The tab's top line: the best epoch among the checked runs, and a button for its restore code. */
export function AnswerLine({ dashboard }: { dashboard: Dashboard }) {
  const { leader, best, offered, scored } = dashboard.answer;
  const detail = useCheckpoint(offered, dashboard);
  if (!leader) {
    return (
      <header class="answer">
        <p class="line muted">Check a run to see its best epoch.</p>
      </header>
    );
  }

  const { account } = leader;
  const snippet = detail.data?.snippets.restore;
  const code = snippet && "code" in snippet ? snippet.code : null;
  const copy = offered && (
    <CopyButton
      primary
      label="Copy restore snippet"
      disabled={code === null}
      subject={dashboard.view}
      text={() => freshSnippet(dashboard, "restore", code, (runs) => answerAmong(runs).offered)}
    />
  );
  const restorable = account.state === "restorable";
  // An offer without a score has its doubt in its own text.
  const doubt = scored?.checkpoint?.doubt;
  return (
    <header class="answer">
      {best && (
        <div class="line best">
          <span class="lead">
            <i class="star" />
            Best
          </span>
          <Facts best={best} dashboard={dashboard} />
          {restorable && copy}
        </div>
      )}
      {best && <SweepRemark of={dashboard.overview} run={best.run} />}
      {account.text && (
        <div class={`line ${best ? "fallback" : "none"}`}>
          <div>
            <p class="reason" title={account.text}>
              {!best && <b>{leader.label}: </b>}
              {account.text}
              {account.state === "no-direction" && " Choose min or max below."}
            </p>
            {scored && !restorable && (
              <div class="instead">
                <span class="lead">Can be restored:</span>
                <Facts best={scored} dashboard={dashboard} />
              </div>
            )}
            {!scored && <p>{account.offers[0]?.text}</p>}
          </div>
          {!restorable && copy}
        </div>
      )}
      {doubt && <p class="line fallback doubt">{doubt}</p>}
      {snippet && "error" in snippet && <p class="line fallback">{snippet.error}</p>}
      <Failure error={detail.error} retry={dashboard.reload} />
    </header>
  );
}

/** A best value's run, epoch, step, score and checkpoint, as a button that selects it. */
function Facts({ best, dashboard }: { best: ShownBest; dashboard: Dashboard }) {
  const { run, epoch, step, metric, value, checkpoint } = best;
  return (
    <button
      type="button"
      class="facts"
      onClick={() => {
        dashboard.select(run, checkpoint?.id);
        revealPanel();
      }}
    >
      <b class="run">
        <Swatch color={dashboard.colorOf(run)} />
        {dashboard.labelOf(run)}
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
          <code>{checkpoint.name}</code> <StatusChip checkpoint={checkpoint} />
        </span>
      ) : (
        <span>
          <span class="chip">{dashboard.answer.leader?.account.summary}</span>
        </span>
      )}
    </button>
  );
}
