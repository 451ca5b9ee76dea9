/** Hands text and files to the user's clipboard and disk. */

/**
 * Copies text that is still to come, and returns whether the browser allowed it. Call it inside a
 * click: Safari allows no later write, but it waits for the promise in a `ClipboardItem`.
 */
export async function copyPromised(text: Promise<string>): Promise<boolean> {
  const blob = text.then((code) => new Blob([code], { type: "text/plain" }));
  blob.catch(() => {}); // The failure is thrown below, where `text` is awaited.
  try {
    await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
    await text;
    return true;
  } catch {
    // navigator.clipboard is absent on a plain-http host, and refused inside Jupyter.
    return copyNow(await text);
  }
}

/** Copies text at once with `execCommand`, and returns whether the browser allowed it. */
export function copyNow(text: string): boolean {
  const focused = document.activeElement;
  const area = document.createElement("textarea");
  area.className = "offscreen";
  area.value = text;
  document.body.append(area);
  area.focus({ preventScroll: true });
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  return copied;
}

export function download(url: string, name: string): void {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}
