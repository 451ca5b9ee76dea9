import { useEffect, useState } from "preact/hooks";
import { NotFound } from "../data/source";
import { copyNow, copyPromised } from "../host/transfer";
import { Icon } from "./widgets";

/** How long the button tells the outcome of a click. */
const SHOWN_MS = 2500;

interface Props {
  label: string;
  primary?: boolean;
  disabled?: boolean;
  /** Makes the text to copy, at the click. It throws NotFound if there is no longer any. */
  text(): Promise<string>;
  /** What the user has chosen. The outcome of a click is told only until that changes. */
  subject?: unknown;
}

/** How a click ended, in the words that the button shows. */
interface Outcome {
  words: string;
  /** Text that came too late for the browser, and that the next click copies at once. */
  waiting?: string;
}

const COPIED: Outcome = { words: "Copied" };

async function copy(text: Promise<string>): Promise<Outcome> {
  try {
    return (await copyPromised(text))
      ? COPIED
      : { words: "Click again to copy", waiting: await text };
  } catch (error) {
    return {
      words: `Not copied: ${error instanceof NotFound ? "it is gone" : "the request failed"}`,
    };
  }
}

/** A button that copies text to the clipboard, and then says whether that worked. */
export function CopyButton({ label, primary, disabled, text, subject }: Props) {
  const [latest, setLatest] = useState<{ outcome: Outcome; subject: unknown } | null>(null);
  const outcome = latest && latest.subject === subject ? latest.outcome : null;
  useEffect(() => {
    // A request to click again needs time to be read and followed.
    const shownFor = latest?.outcome.waiting ? 4 * SHOWN_MS : SHOWN_MS;
    const timer = latest ? setTimeout(() => setLatest(null), shownFor) : undefined;
    return () => clearTimeout(timer);
  }, [latest]);

  async function onClick(): Promise<void> {
    const again = (waiting: string) =>
      copyNow(waiting) ? COPIED : { words: "The browser refused" };
    setLatest({ outcome: outcome?.waiting ? again(outcome.waiting) : await copy(text()), subject });
  }

  return (
    <button
      type="button"
      class={`button ${primary ? "primary" : ""}`}
      disabled={disabled}
      onClick={onClick}
    >
      <Icon name={outcome ? (outcome === COPIED ? "check" : "warning") : "copy"} />
      <span aria-live="polite">{outcome?.words ?? label}</span>
    </button>
  );
}
