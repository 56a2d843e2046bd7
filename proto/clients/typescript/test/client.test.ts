// Tests of the installed package. `make interop P=libraries` gives them a server, and a relay that loses each method's first reply.
import assert from "node:assert/strict";
import { test } from "node:test";

import { BudgetError, Cause, Client, Code, type Hold, RunError, type RunOptions, RunState } from "@stipend-run/client";
import { TraceService } from "@stipend-run/client/gen/trace";

const client = new Client();
const node = { id: "a", input: { prompt: "héllo" } };
const graph = { nodes: [node] };

async function balance(runId: string) {
  const { run } = await client.runs.getRun({ runId });
  return [run?.ledger?.spent, run?.ledger?.held];
}

await test("lost replies", async () => {
  const lossy = new Client({ url: process.env.LOSSY_URLS?.split(" ")[0] });
  const { id } = await lossy.run({ graph, principal: "lossy" });
  assert.equal((await lossy.wait(id)).answer, "re: héllo");
  const events = [];
  for await (const event of lossy.events(id)) events.push(event);
  assert.deepEqual(events, (await client.runs.listEvents({ runId: id })).events);
  const runId = await lossy.withHold({ amount: "0.01", jobKey: "typescript" }, async (hold) => {
    await hold.settle("0.004");
    return hold.runId;
  });
  assert.deepEqual(await balance(runId), ["0.004", "0"]);
});

await test("budget errors", async () => {
  await assert.rejects(
    client.run({ graph, budget: "0.000001" }),
    (e) => e instanceof BudgetError && e.run?.state === RunState.EXHAUSTED && e.refusal?.cause === Cause.BUDGET,
  );
  await assert.rejects(
    client.withHold({ amount: "2", budget: "1" }, () => assert.fail("spent without a hold")),
    (e) => e instanceof BudgetError && e.refusal?.needed === "2",
  );
});

await test("waiting and canceled", async () => {
  const waiting = { graph: { nodes: [{ ...node, needsApproval: true }] } };
  const run = await client.run(waiting);
  assert.equal(run.state, RunState.WAITING);
  await client.runs.cancelRun({ runId: run.id, wait: true });
  await assert.rejects(client.wait(run.id), RunError);

  // This run never ends, so a stream that was left open would keep the process alive.
  const { id } = await client.run(waiting);
  for await (const event of client.events(id)) if (event.kind.case === "runWaiting") break;
  const stop = new AbortController();
  await assert.rejects(
    async () => {
      for await (const event of client.events(id, stop)) if (event.kind.case === "runWaiting") stop.abort();
    },
    { code: Code.Canceled },
  );
});

await test("holds close", async () => {
  const cases: [(hold: Hold) => unknown, string[]][] = [
    [() => undefined, ["0.01", "0"]],
    [(hold) => hold.release("cached"), ["0", "0"]],
    [() => Promise.reject(new RangeError()), ["0", "0.01"]],
  ];
  for (const [spend, want] of cases) {
    let runId = "";
    await client.withHold({ amount: "0.01" }, (hold) => ((runId = hold.runId), spend(hold))).catch((e) => assert(e instanceof RangeError));
    assert.deepEqual(await balance(runId), want);
  }
});

await test("bad input", async () => {
  const untyped = (fields: unknown) => client.run(fields as RunOptions);
  await assert.rejects(untyped({ graph, limits: { maxHop: 1 } }), /Limits has no field maxHop/);
  await assert.rejects(untyped({ graph, budget: 0.1 }), /budget is a string/);
  await assert.rejects(untyped("hi"), /is an object/);
  assert.throws(() => new Client({ url: "localhost:1" }), /not a URL/);
  assert.throws(() => new Client({ key: "" }), /no key/);
  await assert.rejects(new Client({ key: "wrong" }).run({ graph }), { code: Code.Unauthenticated });
  await assert.rejects(client.service(TraceService).getTrace({ runId: "r0-none" }), { code: Code.NotFound });
  await assert.rejects(new Client({ url: process.env.CLOSED_URL, patienceMs: 100 }).run({ graph }), { code: Code.Unavailable });
});
