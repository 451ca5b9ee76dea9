import { useRef, useState } from "preact/hooks";
import { chartsAsPng } from "../chart/picture";
import { source } from "../data";
import { formatPlace, formatValue, plural } from "../format";
import { download } from "../host/transfer";
import type { Dashboard } from "../state/dashboard";
import { Icon } from "./widgets";

function caption({ answer: { best }, labelOf }: Dashboard): string {
  if (!best) return "LR Curve";
  return `Best: ${labelOf(best.run)} · ${formatPlace(best)} · ${best.metric} ${formatValue(best.value)}`;
}

interface Props {
  dashboard: Dashboard;
  /** Gets the message of an export that failed, and null when another begins. */
  onFailure(message: string | null): void;
}

/** The menu that downloads the raw points as CSV or JSON, and the charts as a PNG. */
export function ExportMenu({ dashboard, onFailure }: Props) {
  const { checked, overview, query, colorOf } = dashboard;
  const [open, setOpen] = useState(false);
  const opener = useRef<HTMLButtonElement>(null);
  function close(): void {
    setOpen(false);
    opener.current?.focus();
  }
  const names = checked.map(({ name }) => name);

  async function save(extension: string, url: () => string | Promise<string>): Promise<void> {
    close();
    onFailure(null);
    try {
      download(await url(), `lr_curve.${extension}`);
    } catch (error) {
      onFailure(`The export failed. ${(error as Error).message}`);
    }
  }

  const item = (extension: string, hint: string, url: () => string | Promise<string>) => (
    <button key={extension} type="button" onClick={() => save(extension, url)}>
      {extension.toUpperCase()} <small>{hint}</small>
    </button>
  );

  function rawPoints(format: "csv" | "json") {
    const { tables } = source;
    if (!tables) return null;
    const all = names.length === overview.runs.length + overview.unlisted || !tables.canName(names);
    const hint = `every point of ${all ? "all runs" : plural(names.length, "checked run")}`;
    return item(format, hint, () => tables.url(format, all ? [] : names, query));
  }

  function picture(): string {
    const key = names.map((name) => ({ name: dashboard.labelOf(name), color: colorOf(name) }));
    return chartsAsPng(caption(dashboard), key, dashboard.theme);
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only hears its buttons' events.
    <div
      class="export"
      onKeyDown={(event) => event.key === "Escape" && close()}
      onFocusOut={({ currentTarget, relatedTarget }) => {
        if (!currentTarget.contains(relatedTarget as Node | null)) setOpen(false);
      }}
    >
      <button
        ref={opener}
        type="button"
        class="button"
        aria-expanded={open}
        disabled={!names.length}
        onClick={() => setOpen(!open)}
      >
        <Icon name="download" />
        Export
      </button>
      {open && (
        // biome-ignore lint/a11y/noStaticElementInteractions: Safari would drop the focus here.
        <div class="menu" onMouseDown={(event) => event.preventDefault()}>
          {rawPoints("csv")}
          {rawPoints("json")}
          {item("png", "the charts as they are now", picture)}
        </div>
      )}
    </div>
  );
}
