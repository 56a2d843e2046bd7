"""Requests from keyword arguments. Each has a key that makes it safe to repeat."""

import uuid
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import TypedDict

from protobuf.wkt import Duration

from .gen.stipend.v1.graph_pb import Graph, Planner
from .gen.stipend.v1.hold_pb import HoldRequest, HoldResponse
from .gen.stipend.v1.ledger_pb import Limits
from .gen.stipend.v1.run_pb import StartRunRequest

Money = str | Decimal | int
"""An exact amount. A float is refused, because 0.1 + 0.2 is not 0.3."""


class RunOptions(TypedDict, total=False):
    """The fields of StartRunRequest. Without a job key the run gets a random one, so a retry never starts a second run."""

    graph: Graph
    budget: Money
    principal: str
    job_key: str
    limits: Limits
    planner: Planner
    pause: bool
    respond_as: str


class HoldOptions(TypedDict, total=False):
    """The fields of HoldRequest."""

    principal: str
    job_key: str
    budget: Money
    tool: str
    ttl: timedelta
    request_id: str
    kind: str


class Granted:
    """Money set aside for something that the caller pays for itself."""

    def __init__(self, response: HoldResponse) -> None:
        assert response.hold is not None
        self.id, self.amount, self.run_id = response.hold.id, Decimal(response.hold.amount), response.run_id
        # Set once the caller has said how the hold closes, whether or not the server heard it.
        self._decided = False


def money(amount: Money) -> str:
    if isinstance(amount, str):
        return amount
    if isinstance(amount, bool) or not isinstance(amount, Decimal | int):
        raise TypeError(f'{amount!r} is not an exact amount: pass a Decimal, or a string such as "0.02"')
    return format(Decimal(amount), "f")


def _check(options: Mapping[str, object], known: Mapping[str, object]) -> None:
    """A misspelt budget or limit must never be ignored."""
    if unknown := options.keys() - known.keys():
        raise TypeError(f"unknown option {', '.join(sorted(unknown))}: the options are {', '.join(known)}")


def start_request(prompt: str, options: RunOptions, *, wait: bool) -> StartRunRequest:
    _check(options, RunOptions.__annotations__)
    return StartRunRequest(
        prompt=prompt,
        graph=options.get("graph"),
        budget=money(options.get("budget", "")),
        principal=options.get("principal", ""),
        job_key=options.get("job_key") or str(uuid.uuid4()),
        limits=options.get("limits"),
        planner=options.get("planner", Planner.UNSPECIFIED),
        pause=options.get("pause", False),
        respond_as=options.get("respond_as", ""),
        wait=wait,
    )


def hold_request(amount: Money, options: HoldOptions) -> HoldRequest:
    _check(options, HoldOptions.__annotations__)
    return HoldRequest(
        amount=money(amount),
        principal=options.get("principal", ""),
        job_key=options.get("job_key", ""),
        budget=money(options.get("budget", "")),
        tool=options.get("tool", ""),
        ttl=Duration.from_timedelta(options["ttl"]) if "ttl" in options else None,
        request_id=options.get("request_id") or str(uuid.uuid4()),
        kind=options.get("kind", ""),
    )
