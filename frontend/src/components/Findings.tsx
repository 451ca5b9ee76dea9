import { useMemo } from "preact/hooks";
import { zoomTo } from "../chart/stacks";
import { formatCount } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { Finding } from "../types";
import { Icon, Swatch, usePages } from "./widgets";

/** What the checks found in the checked runs, problems first. A click zooms to the spot. */
export function Findings({ dashboard }: { dashboard: Dashboard }) {
  const { checked, curves, update } = dashboard;
  const findings = useMemo(
    () =>
      checked
        .flatMap(({ name, findings }) => findings.map((finding) => ({ ...finding, run: name })))
        .sort((a, b) => Number(b.problem) - Number(a.problem)),
    [checked],
  );
  const { rows, pager } = usePages(findings, 5, "findings");
  if (!rows.length) return null;

  function show({ run, code, step }: Finding & { run: string }): void {
    const drawn = curves.data.find(({ name }) => name === run);
    const placed = drawn?.findings.find((other) => other.code === code && other.step === step);
    update({ run, checkpoint: null, zoom: drawn && placed ? zoomTo(drawn, placed) : {} });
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
                  <b>{finding.run}</b> <code>{finding.code}</code>{" "}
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
