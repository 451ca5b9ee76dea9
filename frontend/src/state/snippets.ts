/** Makes a snippet at the click: during training, a file can be gone since the last reload. */

import { source } from "../data";
import { type CheckpointKey, NotFound } from "../data/source";
import type { RunSummary, SnippetKind } from "../types";
import type { Dashboard } from "./dashboard";
import { checkedRuns, matchingRuns } from "./runs";

/**
 * Reads the logs again, and makes the snippet of the checkpoint that `choose` picks among the
 * checked runs. It throws NotFound if there is none now. If the code is not that which is `shown`,
 * the tab reloads.
 */
export async function freshSnippet(
  { query, view, reload }: Dashboard,
  kind: SnippetKind,
  shown: string | null,
  choose: (checked: RunSummary[]) => CheckpointKey | null,
): Promise<string> {
  const { signal } = new AbortController();
  let code: string | null = null;
  try {
    const { runs } = await source.overview(query, signal);
    const key = choose(checkedRuns(matchingRuns(runs, view.filter), view));
    const detail = key && (await source.checkpoint({ run: key.run, id: key.id }, query, signal));
    const snippet = detail?.snippets[kind];
    if (!snippet || !("code" in snippet)) throw new NotFound("There is no such snippet now.");
    code = snippet.code;
    return code;
  } finally {
    if (code !== shown) reload();
  }
}
