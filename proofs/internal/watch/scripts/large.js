// A run of 1,000 nodes, watched live and then opened afresh.
/* global PerformanceObserver, window */
import assert from "node:assert/strict";
import { performance } from "node:perf_hooks";

import { browser, errors, link, page, shoot, stateIs } from "./browser.js";
import { check, fact, node, release, reply, start, url } from "./stage.js";

const tiles = page.locator(".tiles button");

async function timed(action) {
  const began = performance.now();
  await action();
  return Math.round(performance.now() - began);
}

await page.addInitScript(() => {
  window.longest = 0;
  new PerformanceObserver((list) => list.getEntries().forEach(({ duration }) => (window.longest = Math.max(window.longest, duration)))).observe({ type: "longtask" });
});
await page.goto(link);
await page.getByText("No runs yet").waitFor();

await check("1,000 nodes: the page is never stuck for 500 ms, and opens within 2 s", async () => {
  await reply({ when: "step", text: "a streamed reply of some words ".repeat(6), haltAt: 5 });
  const nodes = Array.from({ length: 1000 }, (_, i) => node(`step${i}`, { after: i < 20 ? [] : [`step${i - 20}`], input: { maxTokens: 64 } }));
  const { id } = await start({ graph: { nodes }, budget: "10" });
  await page.goto(`${url}/#/runs/${id}`);
  await tiles.nth(999).waitFor();
  await shoot("large");
  const live = await timed(() => release().then(() => stateIs("completed")));
  const longest = Math.round(await page.evaluate(() => window.longest));
  const figures = {
    run_ms: live, longest_task_ms: longest,
    open_ms: await timed(() => page.reload().then(() => page.locator(".tiles .is-succeeded").nth(999).waitFor())),
    select_node_ms: await timed(() => tiles.nth(700).click().then(() => page.getByRole("region", { name: "Node step700" }).waitFor())),
    trace_ms: await timed(() => page.getByRole("link", { name: "trace" }).click().then(() => page.locator(".waterfall").waitFor())),
    ledger_ms: await timed(() => page.getByRole("link", { name: "ledger" }).click().then(() => page.getByRole("table").waitFor())),
  };
  fact("1,000 nodes", figures);
  assert.deepEqual(errors, []);
  assert.ok(longest < 500 && figures.open_ms < 2000, JSON.stringify(figures));
  return `longest task ${longest} ms, opened in ${figures.open_ms} ms`;
});
await browser.close();
