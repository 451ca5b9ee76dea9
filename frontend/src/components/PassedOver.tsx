import { usePages } from "./widgets";

/** The card that lists the files that look like logs and gave no run, each with the cause. */
export function PassedOver({ files }: { files: string[] }) {
  const { rows, pager } = usePages(files, 5, "files");
  if (!rows.length) return null;
  return (
    <section class="card passed-over">
      <header>
        <h2>Files that gave no run</h2>
        {pager}
      </header>
      <ul>
        {rows.map((sentence) => (
          <li key={sentence}>{sentence}</li>
        ))}
      </ul>
    </section>
  );
}
