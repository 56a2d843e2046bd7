// Generates src/gen from proto/, so that it is never stale, and compiles the package. npm puts the tools on the PATH.
import { execSync } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";

const services = readFileSync("../services.txt", "utf8").trim().split(/\s+/);
rmSync("dist", { recursive: true, force: true });
execSync(`buf generate --type ${services.join(",")}`, { stdio: "inherit" });
execSync("tsc -p tsconfig.build.json", { stdio: "inherit" });
