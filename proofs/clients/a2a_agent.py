"""An agent on the official Python SDK, which signs its card and prints its URL: a2a_agent.py BINDING VERSION JWKS_FILE.

It bills two fifths of its ceiling, unless its task is "silent". The task "hang" ends only by a cancel, for a tenth.
"""

import asyncio
import json
import socket
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import uvicorn
from a2a import types as t
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict
from jwt import PyJWK
from jwt.algorithms import ECAlgorithm
from starlette.applications import Starlette

BUDGET = "urn:stipend:a2a:budget:v1"


def bill(message: t.Message, share: str) -> dict[str, Any]:
    grant = MessageToDict(message.metadata)[BUDGET]
    return {BUDGET: {"spent": str(Decimal(grant["ceiling"]) * Decimal(share)), "currency": grant["currency"]}}


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task, text = new_task_from_user_message(context.message), context.get_user_input()
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        if text == "hang":
            await asyncio.Event().wait()
        await updater.add_artifact([t.Part(text=text.upper())])
        await updater.update_status(
            t.TaskState.TASK_STATE_COMPLETED, metadata=None if text == "silent" else bill(context.message, "0.4")
        )

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = context.current_task
        assert task
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.update_status(t.TaskState.TASK_STATE_CANCELED, metadata=bill(task.history[0], "0.1"))


def main(binding: str, version: str, jwks: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    key = ec.generate_private_key(ec.SECP256R1())
    Path(jwks).write_text(json.dumps({"keys": [{**ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": "one"}]}))
    header = {"alg": "ES256", "kid": "one", "jku": None, "typ": "JOSE"}
    sign = create_agent_card_signer(PyJWK(ECAlgorithm.to_jwk(key, as_dict=True)), header)  # type: ignore[arg-type]
    card = sign(
        t.AgentCard(
            name="Shouter",
            description="Shouts.",
            version="1",
            supported_interfaces=[t.AgentInterface(url=url + "/a", protocol_binding=binding, protocol_version=version)],
            capabilities=t.AgentCapabilities(streaming=True),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[t.AgentSkill(id="shout", name="Shout", description="Shouts.", tags=["text"])],
        )
    )
    handler, older = DefaultRequestHandler(Agent(), InMemoryTaskStore(), card), version == "0.3"
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/a", enable_v0_3_compat=older),
        *create_rest_routes(handler, enable_v0_3_compat=older, path_prefix="/a"),
    ]
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning")).run([listener])


main(*sys.argv[1:])
