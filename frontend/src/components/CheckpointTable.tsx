import { useEffect, useMemo, useState } from "preact/hooks";
import { formatCount, formatRate, formatValue } from "../format";
import { type Dashboard, revealPanel } from "../state/dashboard";
import type { ShownCheckpoint, Value } from "../types";
import { Doubt, RunLabel, StatusChip, usePages } from "./widgets";

const COLUMNS = ["run", "epoch", "step", "score", "rate", "status", "path"] as const;
const NUMERIC: readonly Column[] = ["epoch", "step", "score", "rate"];
const PAGE_SIZE = 12;

type Column = (typeof COLUMNS)[number];
type Row = Omit<ShownCheckpoint, "step"> & { step: number | null; score: Value | null };

const collator = new Intl.Collator("en", { numeric: true });

/** Sorts the rows by a column. Those without a finite value come last in both directions. */
function sorted(rows: Row[], column: Column, descending: boolean): Row[] {
  const numeric = NUMERIC.includes(column);
  const sortable = (row: Row) => !numeric || typeof row[column] === "number";
  const compare = ({ [column]: a }: Row, { [column]: b }: Row) =>
    numeric ? Number(a) - Number(b) : collator.compare(String(a), String(b));
  return [
    ...rows.filter(sortable).sort((a, b) => (descending ? compare(b, a) : compare(a, b))),
    ...rows.filter((row) => !sortable(row)),
  ];
}

/** The table of the checked runs' checkpoints, the best first until a heading is clicked. */
export function CheckpointTable({ dashboard }: { dashboard: Dashboard }) {
  const { curves, overview, scoreOf, selectedKey, view } = dashboard;
  const [order, setOrder] = useState<{ column: Column; descending: boolean } | null>(null);
  const { column, descending } = order ?? { column: "score", descending: overview.mode === "max" };
  const all = useMemo(() => {
    const checkpoints = curves.data.flatMap((run) => [...run.checkpoints, ...run.unmatched]);
    return sorted(
      checkpoints.map((checkpoint) => ({
        ...checkpoint,
        step: checkpoint.unmatched ? null : checkpoint.step,
        score: scoreOf(checkpoint),
      })),
      column,
      descending,
    );
  }, [curves.data, scoreOf, column, descending]);
  const { rows, pager, setPage } = usePages(all, PAGE_SIZE, "checkpoints", dashboard.subject);
  const isSelected = ({ run, id }: Row) => run === selectedKey?.run && id === selectedKey.id;
  const isBest = ({ run, id }: Row) =>
    run === dashboard.answer.best?.run && id === dashboard.answer.best.checkpoint?.id;

  // biome-ignore lint/correctness/useExhaustiveDependencies: a reload must not turn the page.
  useEffect(() => {
    const index = view.checkpoint === null ? -1 : all.findIndex(isSelected);
    if (index >= 0) setPage(Math.floor(index / PAGE_SIZE));
  }, [view.run, view.checkpoint, all.length > 0]);

  const heading = (name: Column) => (
    <th
      key={name}
      class={NUMERIC.includes(name) ? "number" : ""}
      aria-sort={name === column ? (descending ? "descending" : "ascending") : undefined}
    >
      <button
        type="button"
        onClick={() => {
          setOrder({ column: name, descending: name === column && !descending });
          setPage(0);
        }}
      >
        {name === "score" ? (overview.metric ?? "metric") : name}
      </button>
    </th>
  );

  return (
    <section class="card checkpoints">
      <header>
        <h2>Checkpoints</h2>
        {pager}
      </header>
      {rows.length ? (
        <div class="scroller">
          <table>
            <thead>
              <tr>{COLUMNS.map(heading)}</tr>
            </thead>
            <tbody>
              {rows.map((row) => (
                <tr
                  key={`${row.run} ${row.id}`}
                  class={isSelected(row) ? "selected" : ""}
                  onClick={() => {
                    dashboard.select(row.run, row.id);
                    revealPanel();
                  }}
                >
                  <td>
                    {/* The row takes the click; the button lets the keyboard make one. */}
                    <button type="button" aria-current={isSelected(row)}>
                      <RunLabel
                        name={dashboard.shortLabelOf(row.run)}
                        title={dashboard.labelOf(row.run)}
                        color={dashboard.colorOf(row.run)}
                      />
                    </button>
                  </td>
                  <td class="number">{formatCount(row.epoch)}</td>
                  <td class="number">{formatCount(row.step)}</td>
                  <td class="number">
                    {isBest(row) && <i class="star" title="The best" />}
                    {formatValue(row.score)}
                  </td>
                  <td class="number">{formatRate(row.rate)}</td>
                  <td>
                    <StatusChip checkpoint={row} quiet={dashboard.isQuiet(row)} />
                  </td>
                  <td class="path" title={row.path}>
                    <code class="tail">
                      <bdi>{row.path}</bdi>
                    </code>
                    <Doubt of={row} />
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      ) : (
        <p class="muted">
          {curves.pending && "Loading…"}
          {curves.error && "The checkpoints could not be loaded."}
          {!curves.pending && !curves.error && "No checkpoint of the checked runs was found."}
        </p>
      )}
    </section>
  );
}
