import { zoomTo } from "../chart/stacks";
import { formatCount } from "../format";
import type { Dashboard } from "../state/dashboard";
import { type RunFinding, withRuns } from "../state/runs";
import { Icon, Swatch, usePages } from "./widgets";

/** The card that lists what the checks found, problems first. A click zooms to a finding's step. */
export function Findings({ dashboard }: { dashboard: Dashboard }) {
  const { findings, curves, view, update } = dashboard;
  const { rows, pager } = usePages(findings, 5, "findings", dashboard.subject);
  if (!rows.length) return null;

  function show({ run, code, step }: RunFinding): void {
    const drawn = curves.data.find(({ name }) => name === run);
    const placed = drawn?.findings.find((other) => other.code === code && other.step === step);
    update({
      ...(drawn ? {} : withRuns(view, [run], true)),
      run,
      checkpoint: null,
      zoom: drawn && placed ? zoomTo(drawn, placed) : {},
    });
    document.querySelector(".charts")?.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  return (
    <section class="card findings">
      <header>
        <h2>Findings</h2>
        {pager}
      </header>
      <ul>
        {rows.map((finding) => (
          <li key={`${finding.run} ${finding.code} ${finding.step}`}>
            <button
              type="button"
              class={finding.problem ? "problem" : ""}
              title="Zoom to this step"
              onClick={() => show(finding)}
            >
              <Icon name={finding.problem ? "warning" : "info"} />
              <span>
                <span class="subject">
                  <Swatch color={dashboard.colorOf(finding.run)} />
                  <b>{dashboard.labelOf(finding.run)}</b> <code>{finding.code}</code>{" "}
                  <span class="muted">step {formatCount(finding.step)}</span>
                </span>
                {finding.message}
              </span>
            </button>
          </li>
        ))}
      </ul>
    </section>
  );
}
