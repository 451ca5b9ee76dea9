/** Small controls that several parts of the tab use. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { formatCount } from "../format";
import type { ShownCheckpoint, Status } from "../types";

const ICONS = {
  check: "M5 13l4 4L19 7",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  info: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 11v5M12 8v.1",
  next: "M10 7l5 5-5 5",
  previous: "M14 7l-5 5 5 5",
  search: "M10 4a6 6 0 100 12 6 6 0 000-12zM15 15l5 5",
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17v.1",
};

export function Icon({ name }: { name: keyof typeof ICONS }) {
  return (
    <svg class={`icon ${name}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

export function Swatch({ color }: { color: string }) {
  return <i class="swatch" style={{ background: color }} />;
}

/** A run's colour and name on one line, for tables. */
export function RunLabel({ name, color, title }: { name: string; color: string; title?: string }) {
  return (
    <span class="run-label" title={title ?? name}>
      <Swatch color={color} />
      <span class="tail">
        <bdi>{name}</bdi>
      </span>
    </span>
  );
}

const STATUS_MEANINGS: Record<Status | "unmatched" | "unusable", string> = {
  present: "It is on disk as it was saved.",
  missing: "It is no longer on disk.",
  overwritten: "Its path now holds other weights.",
  inferred: "It was matched to this epoch by its name.",
  unmatched: "It matches no step, so its epoch and its score are not known.",
  unusable: "It is on disk, and holds no model.",
  unchecked: "It could not be looked at from here.",
};

type Whereabouts = Pick<ShownCheckpoint, "status" | "note" | "unmatched" | "restorable">;

function wordFor({ status, unmatched, restorable }: Whereabouts): keyof typeof STATUS_MEANINGS {
  if (status === "missing" || status === "overwritten") return status;
  if (!restorable) return "unusable";
  return unmatched ? "unmatched" : status;
}

/** A chip with a checkpoint's status. `quiet` is for one that is gone as a matter of course. */
export function StatusChip({ checkpoint, quiet }: { checkpoint: Whereabouts; quiet?: boolean }) {
  const word = wordFor(checkpoint);
  return (
    <span
      class={`chip status ${quiet ? "quiet" : word}`}
      title={checkpoint.note ?? STATUS_MEANINGS[word]}
    >
      {quiet ? "replaced" : word}
    </span>
  );
}

/** A warning that a checkpoint may not hold the expected weights, where there is such a doubt. */
export function Doubt({ of: { doubt } }: { of: Pick<ShownCheckpoint, "doubt"> }) {
  return doubt ? <small class="doubt">{doubt}</small> : null;
}

export function Notice(props: { kind: "error" | "info"; children: ComponentChildren }) {
  const error = props.kind === "error";
  return (
    <div class={`notice ${props.kind}`} role={error ? "alert" : "note"}>
      <Icon name={error ? "warning" : "info"} />
      <div>{props.children}</div>
    </div>
  );
}

/** A notice of a failed request, with a button to try again. It shows nothing without an error. */
export function Failure({ error, retry }: { error: Error | null; retry(): void }) {
  if (!error) return null;
  return (
    <Notice kind="error">
      {error.message}{" "}
      <button type="button" class="link" onClick={retry}>
        Try again
      </button>
    </Notice>
  );
}

interface ChoiceProps<T> {
  label: string;
  options: readonly T[];
  value: T | null;
  onChange(value: T): void;
  look?: "segmented" | "tabs";
}

/**
 * A row of options of which one is chosen. They are radio buttons underneath, so that the arrow
 * keys and screen readers work.
 */
export function Choice<T extends string>(props: ChoiceProps<T>) {
  return (
    <div class={props.look ?? "segmented"} role="radiogroup" aria-label={props.label}>
      {props.options.map((option) => (
        <label key={option}>
          <input
            type="radio"
            name={props.label}
            checked={option === props.value}
            onChange={() => props.onChange(option)}
          />
          <span>{option}</span>
        </label>
      ))}
    </div>
  );
}

/**
 * Splits `items` into pages, and returns the current page's `rows` and a `pager` to turn it, if
 * there are several. A change of `subject` goes back to the first page.
 */
export function usePages<T>(items: T[], size: number, noun: string, subject = "") {
  const [wanted, setPage] = useState(0);
  // biome-ignore lint/correctness/useExhaustiveDependencies: another subject starts from the top.
  useLayoutEffect(() => setPage(0), [subject]);
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(wanted, last);
  const start = page * size;
  const rows = items.slice(start, start + size);
  const turner = (name: "previous" | "next", to: number) => (
    <button
      type="button"
      class="round"
      aria-label={`${name} ${noun}`}
      disabled={to < 0 || to > last}
      onClick={() => setPage(to)}
    >
      <Icon name={name} />
    </button>
  );
  const pager = last > 0 && (
    <div class="pager">
      <span>
        {formatCount(start + 1)}–{formatCount(start + rows.length)} of {formatCount(items.length)}
      </span>
      {turner("previous", page - 1)}
      {turner("next", page + 1)}
    </div>
  );
  return { rows, start, pager, setPage };
}
