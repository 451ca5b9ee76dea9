/** The plugin's routes. Their URLs are relative, so any --path_prefix works. */

import type { Curves, Failure } from "../types";
import { NotFound, type Source } from "./source";

type Parameters = Record<string, string | number | string[] | null | undefined>;

function url(route: string, parameters: Parameters): string {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values ?? []].flat()) search.append(name, String(value));
  }
  return `${route}?${search}`;
}

async function get<T>(route: string, parameters: Parameters, signal: AbortSignal): Promise<T> {
  const response = await fetch(url(route, parameters), { signal }).catch(() => {
    throw new Error("TensorBoard does not answer. Check that it is still running.");
  });
  if (response.ok) return response.json();
  const failure: Partial<Failure> | null = await response.json().catch(() => null);
  const message = failure?.error ?? `TensorBoard answered ${response.status} to “${route}”.`;
  throw response.status === 404 ? new NotFound(message) : new Error(message);
}

export const httpSource: Source = {
  overview: (query, signal) => get("runs", { ...query }, signal),

  async curves(run, { axis, window, groups, ...rest }, signal) {
    const zoom = window && { from: window[0], to: window[1], checkpoints: "no" };
    const parameters = { run, ...rest, x: axis, group: groups, ...zoom };
    return (await get<Curves>("curves", parameters, signal)).runs;
  },

  checkpoint: (key, { metric, rate }, signal) =>
    get("checkpoint", { ...key, metric, rate }, signal),

  exportUrl: (format, run, { rate }) => url("export", { format, run, rate }),
};
