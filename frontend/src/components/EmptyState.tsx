import { Code } from "./Code";
import { CopyButton } from "./widgets";

const EXAMPLE = `from tb_lr_plugin.keras import LRCurveCallback

model.fit(x, y, validation_data=val, callbacks=[LRCurveCallback("runs/first")])
`;

export function EmptyState() {
  return (
    <main class="empty">
      <h1>No learning rates or metrics were found</h1>
      <p>Add one callback, with a folder inside TensorBoard’s log directory:</p>
      <Code code={EXAMPLE} />
      <CopyButton primary label="Copy" text={EXAMPLE} />
      <p class="muted">
        <code>tb_lr_plugin.lightning</code> and <code>tb_lr_plugin.huggingface</code> have the same
        callback, and <code>tb_lr_plugin.Recorder</code> is for a loop of your own. Once training
        has started, press TensorBoard’s reload button.
      </p>
    </main>
  );
}
