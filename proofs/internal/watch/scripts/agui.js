// The reference client checks the order and the shape of every event, and throws at one that is wrong.
import assert from "node:assert/strict";
import console from "node:console";
import { readFileSync } from "node:fs";
import { URL } from "node:url";

import { HttpAgent } from "@ag-ui/client";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";

import { check, getRun, headers, node, release, reply, rpc, url } from "./stage.js";
import { everyComponent } from "./surface.js";

// The client warns of what it has had to drop or repair.
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

const newAgent = (prompt = "Hello") => new HttpAgent({ url: `${url}/agui`, headers, initialMessages: [{ id: "u1", role: "user", content: prompt }] });

/** Reads GET /agui/runs/ID with the same client. */
class Watcher extends HttpAgent {
  constructor(runId) {
    super({ url: `${url}/agui/runs/${runId}` });
  }
  requestInit() {
    return { headers, signal: this.abortController.signal };
  }
}

/** One run of an agent, with its events. */
async function turn(agent, parameters = {}, onEvent = () => {}) {
  const events = [];
  await agent.runAgent(parameters, { onEvent: (given) => void (events.push(given.event), onEvent(given)) });
  return { last: events.at(-1), all: (type) => events.filter((event) => event.type === type), count: `${events.length} events` };
}

const said = (agent) => agent.messages.filter(({ role, content }) => role === "assistant" && content).map(({ content }) => content);
const graph = (nodes, more) => ({ forwardedProps: { graph: { nodes }, ...more } });
const resolved = ({ id }, payload) => ({ interruptId: id, status: "resolved", payload });

/** Compares an agent with the run, and with a watcher that comes after the end. Field case 21: usage is stated once. */
async function agrees(agent) {
  const run = await getRun(agent.state.run.id);
  const late = new Watcher(run.id);
  const { all } = await turn(late);
  for (const { state: { budget } } of [agent, late]) {
    assert.deepEqual([budget.ceiling, budget.spent, budget.unconfirmed, budget.held, budget.remaining], ["budget", "spent", "unconfirmed", "held", "remaining"].map((name) => run.ledger[name]));
  }
  assert.deepEqual(said(late).sort(), said(agent).sort());
  const stated = [...all("RUN_FINISHED"), ...all("RUN_ERROR")].flatMap(({ usage = [] }) => usage).reduce((sum, { totalTokens }) => sum + totalTokens, 0);
  assert.equal(stated, run.ledger.charges.reduce((sum, charge) => sum + charge.inputTokens + charge.outputTokens, 0));
  return run;
}

await check("a planned run", async () => {
  const agent = newAgent("Which database?");
  const { last, count } = await turn(agent, { forwardedProps: { budget: "0.5" } });
  const { answer } = await agrees(agent);
  assert.deepEqual([last.result.answer, said(agent).at(-1), agent.messages[0].id], [answer, answer, "u1"]);
  return count;
});

await check("parallel nodes, whose text interleaves", async () => {
  await reply({ when: "wide", text: "one two three", haltAt: 2 });
  const agent = newAgent();
  let open = 0;
  const { count } = await turn(agent, graph([0, 1, 2, 3].map((i) => node(`wide${i}`))), ({ event }) => event.type === "TEXT_MESSAGE_START" && ++open === 4 && release());
  await agrees(agent);
  assert.deepEqual(said(agent), Array(4).fill("one two three"));
  return count;
});

await check("a refusal", async () => {
  const agent = newAgent();
  const { last, all } = await turn(agent, graph([node("a")], { budget: "0" }));
  await agrees(agent);
  assert.deepEqual([last.type, last.code, all("CUSTOM").length, agent.state.nodes.a.state], ["RUN_ERROR", "exhausted", 1, "refused"]);
  return last.message;
});

await check("a cancel in mid-message", async () => {
  await reply({ when: "doomed", text: "one two three", haltAt: 2 });
  const agent = newAgent();
  const cancel = ({ event, state }) => event.type === "TEXT_MESSAGE_START" && rpc("Run/CancelRun", { runId: state.run.id }).then(release);
  const { last } = await turn(agent, graph([node("doomed"), node("never", { after: ["doomed"] })]), cancel);
  await agrees(agent);
  assert.equal(last.outcome.type, "cancelled");
});

await check("a stream that is cut, and tried again", async () => {
  await reply({ when: "flaky", text: "one two three", haltAt: 2, cut: true });
  const agent = newAgent();
  await turn(agent, graph([node("flaky")]), ({ event }) => event.type === "TEXT_MESSAGE_START" && release());
  await agrees(agent);
  assert.deepEqual(agent.messages.map(({ content }) => content), ["Hello", "one two three"]);
});

await check("field case 22: a reconnect in mid-message loses and doubles nothing", async () => {
  await reply({ when: "resumed", text: "one two three", haltAt: 2 });
  const agent = newAgent();
  const input = { runId: "the-same", ...graph([node("resumed")]) };
  await agent.runAgent(input, { onMessagesChanged: () => void (said(agent)[0] === "one two " && agent.abortRun()) });
  assert.deepEqual(said(agent), ["one two "]);
  await turn(agent, input, ({ event }) => event.type === "TEXT_MESSAGE_CONTENT" && release());
  const run = await agrees(agent);
  assert.deepEqual([said(agent), run.ledger.attempts], [[run.answer], 1]);
});

const writer = (id) => node(id, { skill: "agent", input: { tools: ["write_file"] } });
await reply({ when: "writer", tool: "write_file", arguments: '{"path": "a.txt", "content": "hello"}', text: "written" });

let approvalSurface;
await check("two approvals as interrupts, one given and one refused", async () => {
  const agent = newAgent();
  const { interrupts } = (await turn(agent, graph([writer("writer1"), writer("writer2")]))).last.outcome;
  assert.deepEqual([interrupts.length, agent.state.run.state, agent.state.approvals.length], [2, "waiting", 2]);
  assert.equal(agent.state.nodes.writer1.state, "waiting");
  approvalSurface = interrupts[0].metadata.a2ui_operations;
  const watcher = new Watcher(agent.state.run.id);
  const watched = turn(watcher);
  const { last, all } = await turn(agent, { resume: interrupts.map((interrupt, i) => resolved(interrupt, { approved: i === 0 })) });
  assert.deepEqual([last.outcome.type, all("RUN_STARTED").length], ["success", 1]);
  assert.deepEqual(all("TOOL_CALL_RESULT").map(({ metadata }) => metadata.state).sort(), ["rejected", "succeeded"]);
  await agrees(agent);
  await watched;
  assert.deepEqual(watcher.state, agent.state);
  return interrupts[0].message;
});

await check("a top-up as an interrupt, and one that is cancelled", async () => {
  for (const [answer, outcome] of [[(it) => resolved(it, { budget: "0.5" }), "success"], [({ id }) => ({ interruptId: id, status: "cancelled" }), "cancelled"]]) {
    const agent = newAgent();
    const { interrupts } = (await turn(agent, graph([node("a"), node("b", { after: ["a"] })], { budget: "0.0001", pause: true }))).last.outcome;
    assert.equal(interrupts[0].reason, "stipend:top_up");
    assert.equal((await turn(agent, { resume: interrupts.map(answer) })).last.outcome.type, outcome);
    await agrees(agent);
  }
});

await check("nested sub-runs as subagents, through an interrupt", async () => {
  const agent = newAgent();
  const sub = (id, budget, nodes) => ({ id, skill: "run", input: { budget, graph: { nodes } } });
  const first = await turn(agent, graph([sub("outer", "0.2", [node("a"), sub("inner", "0.1", [node("a"), writer("writer")])])], { budget: "0.5" }));
  const { last, all } = await turn(agent, { resume: first.last.outcome.interrupts.map((it) => resolved(it, { approved: true })) });
  assert.deepEqual([first.all("SUBAGENT_STARTED").length, all("SUBAGENT_FINISHED").length, last.outcome.type], [2, 2, "success"]);
  assert.equal(agent.state.nodes["outer/inner/writer"].state, "succeeded");
  assert.equal(agent.state.nodes.outer.cost, (await agrees(agent)).ledger.spent);
});

/** A2UI's own schema of a server's messages, with a catalog. */
function a2ui(catalog) {
  const ajv = addFormats(new Ajv({ strict: false }));
  ajv.addSchema(official("common_types.json")).addSchema({ ...catalog, $id: "https://a2ui.org/specification/v0_9/catalog.json" });
  const valid = ajv.compile(official("server_to_client.json"));
  return (message) => valid(message) || assert.fail(ajv.errorsText(valid.errors).slice(0, 500));
}

function official(name) {
  return JSON.parse(readFileSync(new URL(`../node_modules/@a2ui/web_core/src/v0_9/schemas/${name}`, import.meta.url), "utf8"));
}

const { catalog } = await rpc("Surface/GetCatalog", {});
const basic = official("catalogs/basic/catalog.json");

await check("a surface of every component passes A2UI's schemas", async () => {
  const { surface } = await rpc("Surface/ValidateSurface", { text: JSON.stringify(everyComponent) });
  const { components } = surface.messages[1].updateComponents;
  surface.messages.forEach(a2ui(catalog));
  assert.deepEqual([...new Set(components.map(({ component }) => component))].sort(), Object.keys(catalog.components).sort());
  assert.deepEqual([...new Set(surface.dropped.map(({ rule }) => rule))].filter((rule) => rule !== "reference"), ["catalog"]);
  assert.throws(() => a2ui(catalog)({ version: "v0.9", updateComponents: { surfaceId: "s", components: everyComponent.components } }));

  const theirs = components.filter(({ component }) => component in basic.components);
  a2ui(basic)({ version: "v0.9", updateComponents: { surfaceId: "s", components: theirs } });
  assert.deepEqual(Object.keys(basic.components).filter((name) => !(name in catalog.components)), []);
  return `${components.length} components, of which ${theirs.length} pass A2UI's own basic catalog too`;
});

await check("so does the surface of an approval", () => approvalSurface.forEach(a2ui(catalog)));

await check("a run answers with a surface, and an action reaches it", async () => {
  await reply({ when: "dashboard", text: JSON.stringify(everyComponent), output: 400 });
  const agent = newAgent("A dashboard, please");
  await turn(agent, { forwardedProps: { respondAs: "ui", budget: "1" } });
  const { id } = await agrees(agent);
  const { activityType, content } = agent.messages.at(-1);
  assert.deepEqual([activityType, content.a2ui_operations[0].createSurface.surfaceId], ["a2ui-surface", id]);
  assert.ok(said(agent).every((text) => !text.startsWith('{"components"')), "the reply was shown before it was validated");
  content.a2ui_operations.forEach(a2ui(catalog));

  const userAction = { name: "submit", surfaceId: id, sourceComponentId: "send", context: { question: "Why?" } };
  await turn(agent, { forwardedProps: { a2uiAction: { userAction } } });
  const { action } = await getRun(agent.state.run.id);
  assert.deepEqual([action.runId, action.name, action.context.question], [id, "submit", "Why?"]);
});

await check("the client warned of nothing", () => assert.deepEqual(warnings, []));
