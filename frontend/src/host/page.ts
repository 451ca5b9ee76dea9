/** The page around the tab: TensorBoard's, or the report's own. */

import { useEffect, useLayoutEffect, useState } from "preact/hooks";

const frame = window.frameElement as (Element & { reload?: () => void }) | null;
const inTensorBoard = frame !== null && location.pathname.endsWith("/plugin_entry.html");
const page = inTensorBoard ? window.parent : window;
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const PREFIX = "p.lr_curve.";

function isDark(): boolean {
  return inTensorBoard ? page.document.body.classList.contains("dark-mode") : darkScheme.matches;
}

/** Whether the tab is dark. It follows TensorBoard's switch, and in a report the system's. */
export function useDarkMode(): boolean {
  const [dark, setDark] = useState(isDark);
  useEffect(() => {
    const update = () => setDark(isDark());
    const observer = new MutationObserver(update);
    observer.observe(page.document.body, { attributeFilter: ["class"] });
    darkScheme.addEventListener("change", update);
    update();
    return () => {
      observer.disconnect();
      darkScheme.removeEventListener("change", update);
    };
  }, []);
  return dark;
}

/** Returns the device pixels in a CSS pixel, which change with the zoom and the monitor. */
export function usePixelRatio(): number {
  const [, render] = useState(0);
  const ratio = devicePixelRatio;
  // biome-ignore lint/correctness/useExhaustiveDependencies: `ratio` does change, with a global.
  useLayoutEffect(() => {
    const update = () => render((count) => count + 1);
    const unchanged = matchMedia(`(resolution: ${ratio}dppx)`);
    unchanged.addEventListener("change", update);
    return () => unchanged.removeEventListener("change", update);
  }, [ratio]);
  return ratio;
}

/** Has TensorBoard's reload button and its timer call `reload`. */
export function onReload(reload: () => void): void {
  if (inTensorBoard) frame.reload = reload;
}

/** Returns TensorBoard's @font-face rules, which a frame does not inherit. */
export function pageFonts(): string {
  if (!inTensorBoard) return "";
  const absolute = (_: string, path: string) => `url("${new URL(path, page.document.baseURI)}")`;
  return [...page.document.querySelectorAll("style")]
    .flatMap((style) => [...(style.sheet?.cssRules ?? [])])
    .filter((rule) => rule.constructor.name === "CSSFontFaceRule")
    .map((rule) => rule.cssText.replace(/url\("([^"]+)"\)/g, absolute))
    .join("\n");
}

/** Reads this plugin's entries from the page's fragment, where they outlive a switch of tabs. */
export function readLink(): URLSearchParams {
  const entries = [...new URLSearchParams(page.location.hash.slice(1))];
  return new URLSearchParams(
    entries.flatMap(([key, value]) =>
      key.startsWith(PREFIX) ? [[key.slice(PREFIX.length), value]] : [],
    ),
  );
}

/** Replaces this plugin's entries in the page's fragment, without adding to the history. */
export function writeLink(entries: URLSearchParams): void {
  const others = page.location.hash
    .slice(1)
    .split("&")
    .filter((entry) => entry && !entry.startsWith(PREFIX));
  const ours = [...entries].map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`);
  const url = new URL(page.location.href);
  url.hash = [...others, ...ours].join("&");
  page.history.replaceState(page.history.state, "", url);
}

/** Calls back when the user pastes another link or goes back. Returns a function that stops it. */
export function onLinkChange(callback: () => void): () => void {
  page.addEventListener("hashchange", callback);
  return () => page.removeEventListener("hashchange", callback);
}
