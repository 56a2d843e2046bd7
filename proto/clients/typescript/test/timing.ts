// Times the installed package for `make bench P=bench-clients`, on a chain of as many nodes as its argument says.
import { Client } from "@stipend-run/client";

const client = new Client();
const size = Number(process.argv[2]);
const nodes = Array.from({ length: size }, (_, i) => ({ id: `n${String(i)}`, after: i ? [`n${String(i - 1)}`] : [], input: { prompt: "go on" } }));
const now = () => performance.now() / 1000;

const began = now();
const run = await client.run({ graph: { nodes }, budget: "100" });
const ran = now();
let charges = 0;
for await (const { kind } of client.events(run.id)) {
  if (kind.case === "charged") charges++;
}
const read = now();
for (let i = 0; i < size / 10; i++) {
  await client.withHold({ amount: "0.01" }, (hold) => hold.settle("0.01"));
}
console.log(JSON.stringify({ charges, seconds: { run: ran - began, events: read - ran, holds: now() - read } }));
