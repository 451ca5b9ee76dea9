// Bundles the tab into the Python package, with the licences of what went into the bundle.

import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const MAX_BYTES = 150_000;
const root = fileURLToPath(new URL(".", import.meta.url));
const output = join(root, "..", "tb_lr_plugin", "_server", "static");
const common = { absWorkingDir: root, bundle: true, minify: true, write: false, metafile: true };

async function notice(name) {
  const folder = join(root, "node_modules", name);
  const { version } = JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
  const licence = (await readdir(folder)).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} is bundled but has no licence file in ${folder}.`);
  return `${name} ${version}\n\n${(await readFile(join(folder, licence), "utf8")).trim()}\n`;
}

const styles = await build({ ...common, entryPoints: ["src/styles/index.css"] });
const script = await build({
  ...common,
  entryPoints: ["src/index.tsx"],
  format: "esm",
  target: "es2022",
  legalComments: "none",
  alias: { "d3-interpolate": "./interpolate.mjs" },
  define: { STYLES: JSON.stringify(styles.outputFiles[0].text) },
});

const bundle = script.outputFiles[0].contents;
if (bundle.length >= MAX_BYTES) {
  throw new Error(`The bundle has ${bundle.length} bytes; it must stay under ${MAX_BYTES}.`);
}

const inputs = Object.keys({ ...styles.metafile.inputs, ...script.metafile.inputs });
const packages = new Set(
  inputs.flatMap((path) => path.match(/node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1] ?? []),
);
const notices = await Promise.all([...packages].sort().map(notice));

await mkdir(output, { recursive: true });
await writeFile(join(output, "index.js"), bundle);
await writeFile(
  join(output, "THIRD_PARTY_NOTICES.txt"),
  ["index.js contains the following packages.\n", ...notices].join(`\n${"-".repeat(72)}\n\n`),
);
console.log(`Built ${join(output, "index.js")} (${bundle.length} bytes)`);
