/** Hands text and files to the user's clipboard and disk. */

/** Returns whether it worked. Browsers allow it for a few seconds after a click or key press. */
export async function copyText(text: string): Promise<boolean> {
  // navigator.clipboard is absent on a plain-http host and refused inside Jupyter.
  if (copyByCommand(text)) return true;
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

function copyByCommand(text: string): boolean {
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
