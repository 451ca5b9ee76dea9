import type { Overview } from "../types";
import { Code } from "./Code";
import { CopyButton } from "./CopyButton";
import { PassedOver } from "./PassedOver";

/** The page for a log directory with no runs, which shows how to record the first. */
export function EmptyState({ overview }: { overview: Overview }) {
  const logDir = overview.log_dir;
  // A JSON string is a Python one too.
  const example = `from tb_lr_plugin.keras import LRCurveCallback

callback = LRCurveCallback(${JSON.stringify(`${logDir ?? "runs"}/first`)})
model.fit(x, y, validation_data=val, callbacks=[callback])
`;
  return (
    <main class="empty">
      <h1>No learning rates or metrics were found</h1>
      <PassedOver files={overview.passed_over} />
      <p>
        TensorBoard’s log directory is {logDir ? <code>{logDir}</code> : "not set"}. Add one
        callback, with a folder inside it:
      </p>
      <Code code={example} />
      <CopyButton primary label="Copy" text={async () => example} />
      <p class="muted">
        <code>tb_lr_plugin.lightning</code> and <code>tb_lr_plugin.huggingface</code> have the same
        callback, and <code>tb_lr_plugin.Recorder</code> is for a loop of your own. Once training
        has started, press TensorBoard’s reload button.
      </p>
    </main>
  );
}
