"""Tests of the installed package. `make interop P=libraries` gives them a server, and relays that lose replies."""

import asyncio
import os
import pickle
import unittest
from datetime import timedelta
from decimal import Decimal

import stipend
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from stipend.gen.stipend.v1.run_pb import CancelRunRequest, GetRunRequest, ListEventsRequest
from stipend.gen.stipend.v1.trace_connect import TraceServiceClientSync
from stipend.gen.stipend.v1.trace_pb import GetTraceRequest

client = stipend.Client()
LOSSY, LOSSY_TOO = os.environ["LOSSY_URLS"].split()


def graph(*, needs_approval: bool = False) -> stipend.Graph:
    return stipend.Graph(nodes=[stipend.NodeSpec(id="a", input=stipend.NodeInput(prompt="héllo"), needs_approval=needs_approval)])


def balance(run_id: str) -> tuple[str, str]:
    ledger = client.runs.get_run(GetRunRequest(run_id=run_id)).run.ledger
    return ledger.spent, ledger.held


class ClientTest(unittest.TestCase):
    def check_paid_once(self, run: stipend.Run, events: list[stipend.Event], hold_run_id: str) -> None:
        self.assertEqual(run.answer, "re: héllo")
        self.assertEqual(events, client.runs.list_events(ListEventsRequest(run_id=run.id)).events)
        self.assertEqual(balance(hold_run_id), ("0.0000004", "0"))

    def test_lost_replies(self) -> None:
        lossy = stipend.Client(LOSSY)
        run = lossy.run(graph=graph(), principal="lossy")
        with lossy.hold("0.01", job_key="python", ttl=timedelta(minutes=1)) as hold:
            hold.settle(Decimal("4E-7"))
        self.check_paid_once(lossy.wait(run.id), list(lossy.events(run.id)), hold.run_id)

    def test_lost_replies_async(self) -> None:
        async def main() -> None:
            lossy = stipend.AsyncClient(LOSSY_TOO)
            run = await lossy.start(graph=graph(), principal="lossy")
            events = [event async for event in lossy.events(run.id)]
            async with lossy.hold("0.01", job_key="asyncio") as hold:
                await hold.settle(Decimal("4E-7"))
            self.check_paid_once(await lossy.wait(run.id), events, hold.run_id)
            async with lossy.hold("0.01") as hold:
                pass
            self.assertEqual(balance(hold.run_id), ("0.01", "0"))
            with self.assertRaises(stipend.BudgetError):
                await lossy.run(graph=graph(), budget=0)

        asyncio.run(main())

    def test_budget_errors(self) -> None:
        with self.assertRaises(stipend.BudgetError) as caught:
            client.run(graph=graph(), budget="0.000001")
        copied = pickle.loads(pickle.dumps(caught.exception))  # as a worker pool does
        self.assertEqual((copied.run.state, copied.refusal.cause), (stipend.RunState.EXHAUSTED, stipend.Cause.BUDGET))
        with self.assertRaises(stipend.BudgetError) as caught, client.hold(2, budget=1):
            self.fail("spent without a hold")
        self.assertEqual(caught.exception.refusal.needed, "2")

    def test_waiting_and_canceled(self) -> None:
        run = client.run(graph=graph(needs_approval=True))
        self.assertEqual(run.state, stipend.RunState.WAITING)
        client.runs.cancel_run(CancelRunRequest(run_id=run.id, wait=True))
        with self.assertRaisesRegex(stipend.RunError, "ended as canceled"):
            client.wait(run.id)

    def test_holds_close(self) -> None:
        with client.hold("0.01") as hold:
            pass
        self.assertEqual(balance(hold.run_id), ("0.01", "0"))
        with client.hold("0.01") as hold:
            hold.release("cached")
        self.assertEqual(balance(hold.run_id), ("0", "0"))
        with self.assertRaises(OSError), client.hold("0.01") as hold:
            raise OSError
        self.assertEqual(balance(hold.run_id), ("0", "0.01"))

    def test_bad_input(self) -> None:
        self.assertRaisesRegex(TypeError, "unknown option budgit", client.run, "hi", budgit="1")
        self.assertRaisesRegex(TypeError, "not an exact amount", client.run, "hi", budget=0.1)
        self.assertRaisesRegex(ValueError, "not a URL", stipend.Client, "localhost:1")
        self.assertRaisesRegex(ValueError, "no key", stipend.Client, key="")
        for code, call in {
            Code.UNAUTHENTICATED: lambda: stipend.Client(key="wrong").run("hi"),
            Code.INVALID_ARGUMENT: lambda: client.run("hi", budget="lots"),
            Code.NOT_FOUND: lambda: client.service(TraceServiceClientSync).get_trace(GetTraceRequest(run_id="r0-none")),
            Code.UNAVAILABLE: lambda: stipend.Client(os.environ["CLOSED_URL"], patience=0.1).run("hi"),
        }.items():
            with self.assertRaises(ConnectError) as caught:
                call()
            self.assertEqual(caught.exception.code, code)


if __name__ == "__main__":
    unittest.main()
