import { RunLabel, usePages } from "../components/widgets";
import { formatRate, formatValue, NONE } from "../format";
import type { Dashboard } from "../state/dashboard";
import type { RunSettings } from "../types";

interface Props {
  dashboard: Dashboard;
  settings: RunSettings[];
}

/** The table of the settings in which the checked runs differ, the best run first. */
export function SettingsTable({ dashboard, settings }: Props) {
  const byRun = new Map(settings.map((each) => [each.run, each]));
  const all = dashboard.checked.map(({ name, best }) => ({
    name,
    best,
    rate: byRun.get(name)?.peak_rate,
    values: new Map(Object.entries(byRun.get(name)?.values ?? {})),
  }));
  const names = [...new Set(all.flatMap(({ values }) => [...values.keys()]))];
  const taken = (name: string) => new Set(all.map(({ values }) => values.get(name)));
  // A setting that differs only in that some runs did not record it comes last.
  const contested = (name: string) =>
    Number([...taken(name)].filter((v) => v !== undefined).length > 1);
  const columns = names
    .filter((name) => taken(name).size > 1)
    .sort((a, b) => contested(b) - contested(a));
  const { rows, pager } = usePages(all, 8, "settings", dashboard.subject);
  if (!columns.length) return null;
  return (
    <section class="card differences">
      <header>
        <h2>Settings that differ</h2>
        {pager}
      </header>
      <div class="scroller">
        <table>
          <thead>
            <tr>
              <th>run</th>
              <th class="number">best {dashboard.overview.metric}</th>
              <th class="number">peak rate</th>
              {columns.map((column) => (
                <th key={column} title={column}>
                  {column}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map(({ name, best, rate, values }) => (
              <tr
                key={name}
                class={name === dashboard.selectedRun?.name ? "selected" : ""}
                onClick={() => dashboard.select(name)}
              >
                <td>
                  {/* The row takes the click; the button lets the keyboard make one. */}
                  <button type="button">
                    <RunLabel
                      name={dashboard.shortLabelOf(name)}
                      color={dashboard.colorOf(name)}
                      title={name}
                    />
                  </button>
                </td>
                <td class="number">{formatValue(best?.value)}</td>
                <td class="number">{formatRate(rate)}</td>
                {columns.map((column) => (
                  <td key={column} title={values.get(column)}>
                    {values.get(column) ?? NONE}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}
