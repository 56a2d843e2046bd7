"""Drives every A2A method with the official Python SDK: a2a_client.py URL KEY WEBHOOK BINDING VERSION."""

import asyncio
import sys
from importlib import import_module
from uuid import uuid4

import httpx
from a2a import types as t
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError, TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict
from jwt import PyJWK

BUDGET = "urn:stipend:a2a:budget:v1"


def message(skill: str, text: str, task_id: str = "") -> t.SendMessageRequest:
    metadata = {"skill": skill, BUDGET: {"ceiling": "0.25"}}
    return t.SendMessageRequest(
        message=t.Message(
            message_id=str(uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)], task_id=task_id, metadata=metadata
        )
    )


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")
    print(what, end=" ")


async def main(url: str, key: str, webhook: str, binding: str, version: str) -> None:
    web = httpx.AsyncClient(timeout=30)
    jwk = PyJWK((await web.get(url + "/.well-known/jwks.json")).json()["keys"][0])
    verify = create_signature_verifier(lambda _kid, _jku: jwk, ["EdDSA"])
    card = await A2ACardResolver(web, url).get_agent_card(signature_verifier=verify)
    chosen = next(i for i in card.supported_interfaces if (i.protocol_binding, i.protocol_version) == (binding, version))
    del card.supported_interfaces[:]
    card.supported_interfaces.append(chosen)
    channel = import_module("grpc").aio.insecure_channel  # grpcio has no types
    plain, streaming = (
        ClientFactory(
            ClientConfig(streaming=on, httpx_client=web, grpc_channel_factory=channel, supported_protocol_bindings=[binding])
        ).create(card)
        for on in (False, True)
    )
    call = ClientCallContext(service_parameters={"Authorization": "Bearer " + key, "A2A-Extensions": BUDGET})

    done = (await anext(plain.send_message(message("writer", "Write."), context=call))).task
    expect("send", (done.status.state, done.artifacts[0].parts[0].text), (t.TaskState.TASK_STATE_COMPLETED, "ok"))
    got = await plain.get_task(t.GetTaskRequest(id=done.id), context=call)
    expect("get", MessageToDict(got.metadata)[BUDGET]["ceiling"], "0.25")
    if version != "0.3":  # which has no listing
        listed = await plain.list_tasks(t.ListTasksRequest(context_id=done.context_id), context=call)
        expect("list", [task.id for task in listed.tasks], [done.id])
    try:
        await plain.get_task(t.GetTaskRequest(id="none"), context=call)
        sys.exit("an unknown task was found")
    except A2AError as error:
        assert isinstance(error, TaskNotFoundError) or version == "0.3"

    events = [event async for event in streaming.send_message(message("poster", "Post."), context=call)]
    task_id = events[0].task.id
    expect("stream", events[-1].status_update.status.state or events[-1].task.status.state, t.TaskState.TASK_STATE_INPUT_REQUIRED)

    for name in ("kept", "dropped"):
        hook = t.TaskPushNotificationConfig(task_id=task_id, id=name, url=f"{webhook}/{name}", token="token")
        await plain.create_task_push_notification_config(hook, context=call)
    hook = await plain.get_task_push_notification_config(
        t.GetTaskPushNotificationConfigRequest(task_id=task_id, id="kept"), context=call
    )
    expect("push:create,get", hook.url, webhook + "/kept")
    if (binding, version) != ("HTTP+JSON", "0.3"):  # for which the SDK has neither method
        await plain.delete_task_push_notification_config(
            t.DeleteTaskPushNotificationConfigRequest(task_id=task_id, id="dropped"), context=call
        )
        hooks = await plain.list_task_push_notification_configs(
            t.ListTaskPushNotificationConfigsRequest(task_id=task_id), context=call
        )
        expect("push:delete,list", [hook.id for hook in hooks.configs], ["kept"])

    updates = streaming.subscribe(t.SubscribeToTaskRequest(id=task_id), context=call)
    await anext(updates)
    await anext(plain.send_message(message("poster", f"approve {task_id}.a1", task_id), context=call))
    expect("subscribe", [event async for event in updates][-1].status_update.status.state, t.TaskState.TASK_STATE_COMPLETED)

    waiting = (await anext(plain.send_message(message("poster", "Post."), context=call))).task
    expect(
        "cancel",
        (await plain.cancel_task(t.CancelTaskRequest(id=waiting.id), context=call)).status.state,
        t.TaskState.TASK_STATE_CANCELED,
    )
    extended = await plain.get_extended_agent_card(t.GetExtendedAgentCardRequest(), context=call)
    expect("card", len(extended.skills), 3)


asyncio.run(main(*sys.argv[1:]))
