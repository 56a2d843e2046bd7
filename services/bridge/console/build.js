// Writes dist/, which is committed and embedded. The same sources and lock file give the same bytes.
import { readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: { app: "src/main.tsx", style: "src/style/index.css", index: "src/index.html", icon: "src/icon.svg" },
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "dist",
  bundle: true,
  // The chart and layout libraries load when they are first needed.
  splitting: true,
  format: "esm",
  target: "es2022",
  minify: true,
  legalComments: "none",
  metafile: true,
});

const bundled = new Set(Object.keys(metafile.inputs).flatMap((path) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
const notices = [...bundled].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const file = readdirSync(dir).find((entry) => /^licen[sc]e/i.test(entry));
  return `${name} ${version}: ${license}\n\n${file ? readFileSync(`${dir}/${file}`, "utf8").trim() : `See https://www.npmjs.com/package/${name}`}\n`;
});
writeFileSync("dist/licenses.txt", notices.join("\n----\n\n"));
