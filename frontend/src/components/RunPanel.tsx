import { formatCount, plural } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { RunCurves, ShownGroup } from "../types";
import { Properties } from "./Properties";
import { Notice, usePages } from "./widgets";

/** The side panel on the selected run: what its rate did, its groups, and where it ran. */
export function RunPanel({ dashboard }: { dashboard: Dashboard }) {
  const run = dashboard.selectedRun;
  if (!run) return null;
  const curves = dashboard.curves.data.find(({ name }) => name === run.name);
  return (
    <section class="run-panel">
      <h2>
        Run <span class="muted">{run.label}</span>
      </h2>
      {run.story && <p class="story">{run.story}</p>}
      {run.notes.map((note) => (
        <Notice key={note} kind="info">
          {note}
        </Notice>
      ))}
      <Properties
        of={[
          ["steps", formatCount(run.steps)],
          ["epochs", run.epochs === null ? null : formatCount(run.epochs)],
          ["replicas", curves?.replicas ? formatCount(curves.replicas) : null],
          ["device", curves?.device ?? null],
        ]}
      />
      {curves && <Groups key={run.name} curves={curves} dashboard={dashboard} />}
    </section>
  );
}

function describe({ optimizer, schedule, weights }: ShownGroup): string {
  return [optimizer, schedule, weights !== null && plural(weights, "weight")]
    .filter(Boolean)
    .join(" · ");
}

/** A run's parameter groups. Where they are drawn as a band, each has a box to draw it alone. */
function Groups({ curves, dashboard }: { curves: RunCurves; dashboard: Dashboard }) {
  const { rows, pager } = usePages(curves.groups, 8, "groups");
  const picked = dashboard.view.groups;
  const overall = curves.rates.find((curve) => curve.overall)?.groups ?? [];
  const pickable = curves.band !== null || curves.groups.some(({ name }) => picked.includes(name));
  if (curves.groups.length < 2 && !rows.some((group) => describe(group) || group.note)) return null;

  function toggle(name: string): void {
    const others = picked.filter((other) => other !== name);
    dashboard.update({ groups: picked.includes(name) ? others : [...others, name] });
  }

  return (
    <>
      <h3>
        {plural(curves.groups.length, "parameter group")}
        {pickable && <span class="muted"> · check one to draw it over the band</span>}
      </h3>
      <ul class="groups">
        {rows.map((group) => (
          <li key={group.name}>
            {pickable && (
              <input
                type="checkbox"
                aria-label={`Draw ${group.name}`}
                checked={overall.includes(group.name) || picked.includes(group.name)}
                disabled={overall.includes(group.name)}
                onChange={() => toggle(group.name)}
              />
            )}
            <div>
              <b>{group.name}</b> <span class="muted">{describe(group)}</span>
              {Object.keys(group.settings).length > 0 && (
                <p class="settings">
                  {Object.entries(group.settings)
                    .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
                    .join(", ")}
                </p>
              )}
              {group.note && <p class="caveat">{group.note}</p>}
            </div>
          </li>
        ))}
      </ul>
      {pager}
    </>
  );
}
