// What every script has: the server, the mock provider's director, and a way to report.
/* global fetch */
import { env, stdout } from "node:process";

export const url = env.STIPEND_URL;
export const headers = { Authorization: `Bearer ${env.STIPEND_KEY}` };

/** Calls an RPC, such as "Run/GetRun". */
export async function rpc(method, body) {
  const response = await fetch(`${url}/stipend.v1.${method.replace("/", "Service/")}`, {
    method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${method}: ${answer.message}`);
  return answer;
}

export const start = async (request) => (await rpc("Run/StartRun", request)).run;
export const getRun = async (runId) => (await rpc("Run/GetRun", { runId, wait: true })).run;

/** Has the mock give a reply: see rule in stage.go. The newest rule that matches is used. */
export const reply = (rule) => fetch(`${env.DIRECTOR}/rules`, { method: "POST", body: JSON.stringify(rule) });
export const release = () => fetch(`${env.DIRECTOR}/release`, { method: "POST" });

/** A node whose prompt is its id. */
export const node = (id, more = {}) => ({ id, ...more, input: { prompt: id, ...more.input } });

const report = (line) => stdout.write(JSON.stringify(line) + "\n");

export const fact = (name, value) => report({ name, fact: value });

/** Reports whether a function returns, and what it says. */
export async function check(name, body) {
  try {
    report({ name, ok: true, detail: (await body()) ?? "yes" });
  } catch (error) {
    report({ name, ok: false, detail: String(error.stack).slice(0, 1200) });
  }
}
