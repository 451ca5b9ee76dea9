import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { formatBytes, formatCount } from "../format";
import { onReload, useDarkMode } from "../host/page";
import { type Snapshot, useSnapshot } from "../state/requests";
import { useView } from "../state/view";
import { OnlyRangeTests } from "../sweeps";
import { DARK, LIGHT } from "../theme";
import { EmptyState } from "./EmptyState";
import { Workspace } from "./Workspace";
import { Failure, Notice, usePages } from "./widgets";

/**
 * The whole tab. It asks for the runs, and shows them, the progress, an error or the empty page.
 */
export function App() {
  const dark = useDarkMode();
  useLayoutEffect(() => {
    document.documentElement.classList.toggle("dark", dark);
  }, [dark]);

  const [reloads, setReloads] = useState(0);
  const reload = () => setReloads((count) => count + 1);
  useEffect(() => onReload(reload));

  const [view, update] = useView();
  const { metric, mode, rate } = view;
  // The first chart needs only the best runs, unless the link asks for others.
  const brief = view.checked === "top" && !view.filter && !view.run && !view.on.length;
  const request = useSnapshot({ metric, mode, rate }, reloads, brief);
  const { data: snapshot, error } = request;
  const unlisted = snapshot?.overview.unlisted ?? 0;
  const loading = snapshot?.overview.loading;

  return (
    <div class="app" aria-busy={request.pending || (unlisted > 0 && !error)}>
      <Failure error={error} retry={reload} />
      {loading && (
        <Notice kind="info">
          Reading the logs: {formatBytes(loading.read)} of {formatBytes(loading.total)}. Runs appear
          as they are read, so the best may still change.
          <progress value={loading.read} max={loading.total} aria-label="Bytes read" />
        </Notice>
      )}
      {!loading && unlisted > 0 && (
        <Notice kind="info">
          These are the best runs. The other {formatCount(unlisted)} are being checked.
        </Notice>
      )}
      {snapshot && !loading && snapshot.unknown.length > 0 && (
        <Notice kind="info">
          These logs have no “{snapshot.unknown.join("” and no “")}”, so this is the default view.
        </Notice>
      )}
      {snapshot && <Problems snapshot={snapshot} />}
      {snapshot?.overview.runs.length ? (
        <Workspace
          snapshot={snapshot}
          view={view}
          update={update}
          theme={dark ? DARK : LIGHT}
          reload={reload}
          onDrawn={!loading && unlisted > 0 ? request.complete : null}
        />
      ) : snapshot?.overview.range_tests.length ? (
        <OnlyRangeTests of={snapshot.overview} />
      ) : snapshot && !loading ? (
        <EmptyState overview={snapshot.overview} />
      ) : (
        !error && <p class="waiting">Reading the logs…</p>
      )}
    </div>
  );
}

/** A notice of the log files that could not be read in full. */
function Problems({ snapshot }: { snapshot: Snapshot }) {
  const { rows, pager } = usePages(snapshot.overview.problems, 3, "problems");
  if (!rows.length) return null;
  return (
    <Notice kind="error">
      {rows.map((problem) => (
        <p key={problem}>{problem}</p>
      ))}
      {pager}
    </Notice>
  );
}
