// A person's day in the console.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { env } from "node:process";

import { browser, errors, link, page, shoot, stateIs } from "./browser.js";
import { check, getRun, node, release, reply, start, url } from "./stage.js";
import { everyComponent } from "./surface.js";

const button = (name) => page.getByRole("button", { name, exact: true });
const follow = (name) => page.getByRole("link", { name, exact: true }).first().click();
const region = (name) => page.getByRole("region", { name, exact: true });
const see = (text, within = page) => within.getByText(text).first().waitFor();
const shownRun = () => getRun(/runs\/([^/?]+)/.exec(page.url())[1]);

async function startGraph(nodes, budget) {
  await follow("New run");
  await button("Run a given graph").click();
  await page.getByLabel("Graph").fill(JSON.stringify({ nodes }));
  await page.getByLabel("Ceiling").fill(budget);
  await page.getByLabel("Wait for a top-up").check();
  await button("Start run").click();
}

await check("the link signs in, once", async () => {
  await page.goto(link);
  await see("No runs yet");
  assert.equal(page.url(), `${url}/#/runs`);
  const other = await browser.newPage();
  await other.goto(link);
  await see("has been used", other);
  await other.getByLabel("Key").fill("wrong");
  await other.keyboard.press("Enter");
  await see("does not accept that key", other);
  await other.screenshot({ path: `${env.SHOTS}/sign-in.png` });
  await other.close();
});

await check("a run is started from the keyboard, and its answer streams", async () => {
  const step = (id, skill, after, tier) => ({ id, skill, prompt: `Look into ${id}.`, after, tier });
  const sources = ["benchmarks", "operations", "pricing"];
  const add = [...sources.map((id, i) => step(id, "researcher", [], i < 2 ? "frontier" : "economy")), step("brief", "distiller", sources), step("check", "validator", ["brief"])];
  await reply({ plan: true, when: "SQLite", text: JSON.stringify({ add: [...add, step("answer", "answer", ["check"])], reason: "three sources, then a brief" }) });
  await reply({ when: "Look into", text: "SQLite has one writer at a time, and nothing to operate.", output: 420 });
  await reply({
    when: "SQLite or PostgreSQL", haltAt: 48,
    text: "**Start with SQLite**, and keep your SQL portable.\n\n- It has no server to run, and a backup is one file.\n- One writer at a time is enough for a first service.\n" +
      "- Move to PostgreSQL once a second machine must write.\n\nPut the queries behind one package, so that the move takes a day and not a month.",
  });
  await follow("New run");
  await page.getByLabel("Ceiling").fill("0.16");
  await page.getByLabel("Principal").fill("acme/research/ana");
  await page.getByLabel("Prompt").fill("SQLite or PostgreSQL for a small team's first service?");
  await shoot("new");
  await page.keyboard.press("Control+Enter");
  await see("Put the queries", region("Answer"));
  assert.doesNotMatch(await region("Answer").innerText(), /not a month/);
  await page.getByRole("button", { name: /^benchmarks/ }).press("Enter");
  await see("nothing to operate", region("Node benchmarks"));
  await shoot("run");
  await release();
  await stateIs("completed");
  await see("not a month", region("Answer"));
  const { ledger } = await shownRun();
  await region("Budget").getByTitle(`${ledger.spent} USD`, { exact: true }).waitFor();
  return `spent ${ledger.spent}`;
});

await check("the trace shows each call, and adds up to the ledger", async () => {
  const { ledger } = await shownRun();
  await follow("trace");
  const calls = region("Trace").getByRole("button", { name: /^chat/ });
  await calls.first().click();
  await see("gen_ai.usage.input_tokens");
  assert.equal(await calls.count(), ledger.charges.length);
  await region("Trace").getByTitle(`${ledger.spent} USD`, { exact: true }).first().waitFor();
  await shoot("trace");
  await follow("ledger");
  await region("Charges").waitFor();
  await shoot("ledger");
});

await check("a tool call is approved, and only then made", async () => {
  await reply({ when: "publish", tool: "write_file", arguments: '{"path": "decision.md", "content": "We start with SQLite."}', text: "It is written." });
  await startGraph([node("draft"), node("publish", { skill: "agent", after: ["draft"], input: { tools: ["write_file"] } })], "0.05");
  await stateIs("waiting");
  await see("We start with SQLite.");
  await shoot("approval");
  assert.ok(!existsSync(`${env.NOTES}/decision.md`));
  await button("Approve").click();
  await stateIs("completed");
  assert.equal(readFileSync(`${env.NOTES}/decision.md`, "utf8"), "We start with SQLite.");
});

await check("a page whose feed fails tries again", async () => {
  await reply({ when: "patient", text: "one two three", haltAt: 2 });
  const { id } = await start({ graph: { nodes: [node("patient")] } });
  await page.route("**/agui/runs/*", (route) => route.abort(), { times: 1 });
  await page.goto(`${url}/#/runs/${id}`);
  await see("cannot be reached");
  await see("one two");
  await release();
  await stateIs("completed");
  await region("Answer").getByText("one two three", { exact: true }).waitFor();
  await page.goto(`${url}/#/runs/none`);
  await see("No run has the id");
});

await check("a paused run is topped up", async () => {
  await startGraph([node("first"), node("second", { after: ["first"] })], "0.0001");
  await stateIs("waiting");
  await shoot("top-up");
  await page.getByLabel("New ceiling").fill("lots");
  await button("Top up").click();
  await page.getByRole("alert").waitFor();
  await page.getByLabel("New ceiling").fill("0.02");
  await button("Top up").click();
  await stateIs("completed");
  assert.equal((await shownRun()).ledger.budget, "0.02");
});

await check("markup in a prompt, a tool's result and an answer shows as text", async () => {
  const markup = (where) => `<img src=x onerror=alert(1)><b id="leak">${where}</b>`;
  writeFileSync(`${env.NOTES}/page.html`, markup("result"));
  const reader = { id: "reader", skill: "agent", prompt: "Read the page." };
  await reply({ plan: true, when: "onerror", text: JSON.stringify({ add: [reader, { id: "answer", skill: "answer", after: ["reader"] }] }) });
  await reply({ when: "Read the page", tool: "read_file", arguments: '{"path": "page.html"}', text: "Read." });
  await reply({ when: "onerror", text: `${markup("answer")} and [a link](javascript:alert(1))` });
  const { id } = await start({ prompt: markup("prompt"), budget: "0.5", principal: "acme/support/bot", wait: true });
  const inert = async () => assert.equal(await page.locator("main :is(img, #leak, a[href^=javascript])").count(), 0);
  await page.goto(`${url}/#/runs/${id}`);
  await see(markup("prompt"));
  await see(markup("answer"), region("Answer"));
  await inert();
  await follow("activity");
  await page.getByText("read_file").click();
  await see(markup("result"));
  await inert();
  await shoot("activity");
});

await check("a surface is shown, and its action starts the next run", async () => {
  await reply({ when: "dashboard", text: JSON.stringify(everyComponent), output: 400 });
  const { id } = await start({ prompt: "A dashboard of both stores", respondAs: "ui", budget: "0.5", principal: "acme/platform/ci", wait: true });
  await page.goto(`${url}/#/runs/${id}`);
  await see("Stores, in January 2027");
  await button("More").click();
  await see("<b>Plain</b> text");
  await button("Ask").click();
  assert.ok(await button("Send").isDisabled());
  await page.getByLabel("Follow-up").fill("Why?");
  await button("PostgreSQL").click();
  await shoot("surface");
  await button("Send").click();
  await see("Follows");
  const { action } = await shownRun();
  assert.deepEqual([action.runId, action.context], [id, { question: "Why?", store: ["pg"] }]);
});

await check("an unconfirmed charge is corrected", async () => {
  await reply({ when: "flaky", text: "one two", haltAt: 1, cut: true });
  await release();
  const { id } = await start({ graph: { nodes: [node("flaky")] }, principal: "acme/platform/ci", stream: true, wait: true });
  await follow("Unconfirmed");
  await button("Correct").click();
  await page.getByLabel("Really billed").fill("0");
  await page.getByLabel("Reason").fill("not on the invoice");
  await shoot("unconfirmed");
  await page.keyboard.press("Enter");
  await see("Nothing is in doubt");
  assert.equal((await getRun(id)).ledger.unconfirmed, "0");
});

await check("runs are filtered, and spend is shown against caps", async () => {
  await follow("Runs");
  await see("A dashboard of both stores");
  await shoot("runs");
  await button("Failed").click();
  await see("No run matches");
  await follow("Spend");
  await see("acme/research/ana");
  await see("acme/research", region("Caps"));
  await shoot("spend");
  await button("Model").click();
  await see("mock/small");
});

await check("a key is created, sees only its own runs, and is revoked", async () => {
  await follow("Keys");
  await button("New key").click();
  await page.getByLabel("Name").fill("research dashboard");
  await page.getByLabel("Principal").fill("acme/research");
  await button("Create key").click();
  const secret = await page.getByText(/^stp_/).innerText();
  await page.keyboard.press("Escape");
  await see("research dashboard");
  await shoot("keys");

  const other = await browser.newPage({ viewport: { width: 420, height: 800 } });
  await other.goto(url);
  await other.getByLabel("Key").fill(secret);
  await other.keyboard.press("Enter");
  await other.getByText("SQLite or PostgreSQL").waitFor();
  assert.deepEqual([await other.locator("tbody tr").count(), await other.getByRole("link", { name: "Keys" }).count()], [1, 0]);
  await other.getByText("SQLite or PostgreSQL").click();
  await see("not a month", other);
  await other.screenshot({ path: `${env.SHOTS}/narrow.png`, fullPage: true });
  page.once("dialog", (dialog) => dialog.accept());
  await button("Revoke").click();
  await see("revoked");
  await other.getByRole("link", { name: "Runs" }).click();
  await see("does not accept that key", other);
});

await check("the page raised no error, and its policy blocked nothing", () => assert.deepEqual(errors, []));
await browser.close();
