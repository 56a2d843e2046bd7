// Drives every A2A method with the official JavaScript SDK: a2a.ts URL KEY WEBHOOK BINDING VERSION.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import * as a2a from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const BUDGET = "urn:stipend:a2a:budget:v1";
const [url, key, webhook, binding, version] = process.argv.slice(2);
const call = { serviceParameters: { Authorization: `Bearer ${key}`, "A2A-Extensions": BUDGET } };

function message(skill: string, text: string, taskId = "") {
  const metadata = { skill, [BUDGET]: { ceiling: "0.25" } };
  return a2a.SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId, metadata } });
}

function expect(what: string, got: unknown, want: unknown) {
  assert.deepEqual(got, want, `${what}: got ${JSON.stringify(got)}`);
  process.stdout.write(what + " ");
}

// last reads a stream to its end, and returns the task's id and final state.
async function last(events: AsyncIterable<a2a.StreamResponse>) {
  let end = { id: "", state: a2a.TaskState.TASK_STATE_UNSPECIFIED as a2a.TaskState | undefined };
  for await (const { payload } of events) {
    if (payload?.$case === "task") end = { id: payload.value.id, state: payload.value.status?.state };
    if (payload?.$case === "statusUpdate") end = { id: payload.value.taskId, state: payload.value.status?.state };
  }
  return end;
}

const card = await new DefaultAgentCardResolver().resolve(url);
const { keys } = (await (await fetch(url + "/.well-known/jwks.json")).json()) as { keys: { kty: string }[] };
console.debug = () => undefined; // the SDK logs each signature that is not in its own form
await a2a.verifyAgentCardSignature(() => Promise.resolve(keys[0]))(card);
card.supportedInterfaces = card.supportedInterfaces.filter((i) => i.protocolBinding === binding && i.protocolVersion === version);
const options = { legacyCompat: { enabled: version === "0.3" } };
const transports = [new JsonRpcTransportFactory(options), new RestTransportFactory(options), new GrpcTransportFactory(options)];
const client = await new ClientFactory({ transports }).createFromAgentCard(card);

const done = (await client.sendMessage(message("writer", "Write."), call)) as a2a.Task;
expect("send", [done.status?.state, done.artifacts[0].parts[0].content?.value], [a2a.TaskState.TASK_STATE_COMPLETED, "ok"]);
const got = await client.getTask(a2a.GetTaskRequest.fromJSON({ id: done.id }), call);
expect("get", (got.metadata?.[BUDGET] as { ceiling: string }).ceiling, "0.25");
if (version !== "0.3") {
  // A2A 0.3 has no listing.
  const listed = await client.listTasks(a2a.ListTasksRequest.fromJSON({ contextId: done.contextId }), call);
  expect("list", listed.tasks.map((task) => task.id), [done.id]);
}
await assert.rejects(client.getTask(a2a.GetTaskRequest.fromJSON({ id: "none" }), call), /no task has the id/);

const { id: taskId, state } = await last(client.sendMessageStream(message("poster", "Post."), call));
expect("stream", state, a2a.TaskState.TASK_STATE_INPUT_REQUIRED);

for (const id of ["kept", "dropped"]) {
  await client.createTaskPushNotificationConfig(a2a.TaskPushNotificationConfig.fromJSON({ taskId, id, url: `${webhook}/${id}`, token: "token" }), call);
}
expect("push:create,get", (await client.getTaskPushNotificationConfig({ tenant: "", taskId, id: "kept" }, call)).url, webhook + "/kept");
await client.deleteTaskPushNotificationConfig({ tenant: "", taskId, id: "dropped" }, call);
const hooks = await client.listTaskPushNotificationConfig(a2a.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId }), call);
expect("push:delete,list", hooks.configs.map((hook) => hook.id), ["kept"]);

const updates = client.resubscribeTask({ tenant: "", id: taskId }, call);
await updates.next();
await client.sendMessage(message("poster", `approve ${taskId}.a1`, taskId), call);
expect("subscribe", (await last(updates)).state, a2a.TaskState.TASK_STATE_COMPLETED);

const waiting = (await client.sendMessage(message("poster", "Post."), call)) as a2a.Task;
expect("cancel", (await client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id: waiting.id }), call)).status?.state, a2a.TaskState.TASK_STATE_CANCELED);
expect("card", (await client.getAgentCard(call)).skills.length, 3);
process.exit(0); // a gRPC channel would keep the process alive
