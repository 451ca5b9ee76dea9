import { useRef, useState } from "preact/hooks";
import { chartsAsPng } from "../chart/picture";
import { source } from "../data";
import { formatPlace, formatValue, plural } from "../format";
import { download } from "../host/transfer";
import type { Dashboard } from "../state/dashboard";
import { Icon } from "./widgets";

/** Servers and proxies refuse URLs that are much longer. */
const MAX_URL = 7000;

function caption({ answer: { best }, labelOf }: Dashboard): string {
  if (!best) return "LR Curve";
  return `Best: ${labelOf(best.run)} · ${formatPlace(best)} · ${best.metric} ${formatValue(best.value)}`;
}

export function ExportMenu({ dashboard }: { dashboard: Dashboard }) {
  const { checked, overview, query, colorOf } = dashboard;
  const [open, setOpen] = useState(false);
  const opener = useRef<HTMLButtonElement>(null);
  function close(): void {
    setOpen(false);
    opener.current?.focus();
  }
  const names = checked.map(({ name }) => name);

  const item = (label: string, hint: string, file: string, url: () => string) => (
    <button
      key={label}
      type="button"
      onClick={() => {
        download(url(), file);
        close();
      }}
    >
      {label} <small>{hint}</small>
    </button>
  );

  function rawPoints(format: "csv" | "json") {
    const { exportUrl } = source;
    if (!exportUrl) return null;
    const some = exportUrl(format, names, query);
    const all = names.length === overview.runs.length || some.length > MAX_URL;
    const hint = `every point of ${all ? "all runs" : plural(names.length, "checked run")}`;
    const url = all ? exportUrl(format, [], query) : some;
    return item(format.toUpperCase(), hint, `lr_curve.${format}`, () => url);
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
          {item("PNG", "the charts as they are now", "lr_curve.png", picture)}
        </div>
      )}
    </div>
  );
}
