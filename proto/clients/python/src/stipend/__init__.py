"""A client of Stipend, which runs AI agents under a hard money ceiling.

The messages and service clients that are not named here are in stipend.gen.stipend.v1.
"""

from ._async import AsyncClient, AsyncHold
from ._errors import BudgetError, RunError
from ._requests import HoldOptions, Money, RunOptions
from ._sync import Client, Hold
from .gen.stipend.v1.event_pb import Event
from .gen.stipend.v1.graph_pb import Graph, NodeInput, NodeSpec, NodeState, Planner, RunState
from .gen.stipend.v1.ledger_pb import Cause, Limits, Refusal
from .gen.stipend.v1.run_pb import Run

__all__ = [
    "AsyncClient",
    "AsyncHold",
    "BudgetError",
    "Cause",
    "Client",
    "Event",
    "Graph",
    "Hold",
    "HoldOptions",
    "Limits",
    "Money",
    "NodeInput",
    "NodeSpec",
    "NodeState",
    "Planner",
    "Refusal",
    "Run",
    "RunError",
    "RunOptions",
    "RunState",
]
