/**
 * The source that asks the plugin's routes. Their URLs are relative, so any --path_prefix works.
 */

import type { Failure } from "../types";
import { decodeCurves } from "./columns";
import { NotFound, type Source } from "./source";

type Parameters = Record<string, string | number | string[] | null | undefined>;

function url(route: string, parameters: Parameters): string {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values ?? []].flat()) search.append(name, String(value));
  }
  return `${route}?${search}`;
}

/** Requests a route, and returns the response once its status is good. Else it throws the cause. */
async function get(route: string, parameters: Parameters, signal?: AbortSignal) {
  const response = await fetch(url(route, parameters), { signal }).catch(() => {
    throw new Error("TensorBoard does not answer. Check that it is still running.");
  });
  if (response.ok) return response;
  const failure: Partial<Failure> | null = await response.json().catch(() => null);
  const message = failure?.error ?? `TensorBoard answered ${response.status} to “${route}”.`;
  throw response.status === 404 ? new NotFound(message) : new Error(message);
}

/** The most characters in an export's URL. Servers and proxies refuse URLs that are much longer. */
const MAX_URL = 7000;

export const httpSource: Source = {
  async overview(query, signal, brief) {
    return (await get("runs", { ...query, brief: brief ? "yes" : null }, signal)).json();
  },

  async curves(run, { axis, window, groups, ...rest }, signal) {
    const zoom = window && { from: window[0], to: window[1], checkpoints: "no" };
    const parameters = { run, ...rest, x: axis, group: groups, ...zoom, format: "columns" };
    return decodeCurves(await (await get("curves", parameters, signal)).arrayBuffer()).runs;
  },

  async checkpoint(key, { metric, rate }, signal) {
    return (await get("checkpoint", { ...key, metric, rate }, signal)).json();
  },

  tables: {
    canName: (run) => url("export", { run }).length <= MAX_URL,

    // A download tells the page of no failure, and a table can be too large to hold in it. So the
    // route is tried first, and then left to the browser.
    async url(format, run, { rate }) {
      await (await get("export", { format, run, rate })).body?.cancel();
      return url("export", { format, run, rate });
    },
  },
};
