"""The blocking client."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, Unpack

from connectrpc.client import ConnectClientSync
from connectrpc.errors import ConnectError
from pyqwest import SyncClient

from ._connection import DEFAULT_PATIENCE, MAX_REPLY_BYTES, Bearer, Retries, server_url
from ._errors import outcome, present
from ._requests import Granted, HoldOptions, Money, RunOptions, hold_request, money, start_request
from .gen.stipend.v1.account_connect import AccountServiceClientSync
from .gen.stipend.v1.event_pb import Event
from .gen.stipend.v1.hold_connect import HoldServiceClientSync
from .gen.stipend.v1.hold_pb import HoldResponse, ReleaseRequest, SettleRequest, SettleResponse
from .gen.stipend.v1.key_connect import KeyServiceClientSync
from .gen.stipend.v1.run_connect import RunServiceClientSync
from .gen.stipend.v1.run_pb import GetRunRequest, Run, WatchRunRequest
from .gen.stipend.v1.spend_connect import SpendServiceClientSync

Service = TypeVar("Service", bound=ConnectClientSync)
Request = TypeVar("Request")
Response = TypeVar("Response")


class Client:
    """Calls a Stipend server. The URL and the key default to STIPEND_URL and STIPEND_KEY.

    Its methods keep trying for `patience` seconds while the server is away. The generated clients never retry.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        patience: float = DEFAULT_PATIENCE,
        http_client: SyncClient | None = None,
    ) -> None:
        self.url, self.patience, self._bearer, self._http = server_url(url), patience, Bearer(key), http_client
        self.runs = self.service(RunServiceClientSync)
        self.holds = self.service(HoldServiceClientSync)
        self.keys = self.service(KeyServiceClientSync)
        self.accounts = self.service(AccountServiceClientSync)
        self.spend = self.service(SpendServiceClientSync)

    def service(self, generated: type[Service]) -> Service:
        """Returns any generated client, with this one's URL and key."""
        return generated(
            self.url, interceptors=[self._bearer], http_client=self._http, read_max_bytes=MAX_REPLY_BYTES, send_compression=None
        )

    def run(self, prompt: str = "", **options: Unpack[RunOptions]) -> Run:
        """Starts a run, and returns it once it has completed or waits for a person. Raises BudgetError or RunError."""
        return outcome(self._retry(self.runs.start_run, start_request(prompt, options, wait=True), lasting=True).run)

    def start(self, prompt: str = "", **options: Unpack[RunOptions]) -> Run:
        """Starts a run, and returns it as soon as it is durable."""
        return present(self._retry(self.runs.start_run, start_request(prompt, options, wait=False)).run)

    def wait(self, run_id: str) -> Run:
        """Is `run` for a run that has been started."""
        return outcome(self._retry(self.runs.get_run, GetRunRequest(run_id=run_id, wait=True), lasting=True).run)

    def events(self, run_id: str) -> Iterator[Event]:
        """Yields a run's events from its first until it ends, each once, however often the connection breaks."""
        retries, yielded = Retries(self.patience, lasting=True), 0
        while True:
            try:
                received = 0
                for response in self.runs.watch_run(WatchRunRequest(run_id=run_id)):
                    yield from response.events[yielded - received :]
                    received += len(response.events)
                    yielded = max(yielded, received)
                return
            except ConnectError as error:
                time.sleep(retries.pause_after(error))

    @contextmanager
    def hold(self, amount: Money, **options: Unpack[HoldOptions]) -> Iterator["Hold"]:
        """Takes a hold, or raises BudgetError. The block should settle or release it.

        If it does neither, the whole amount is charged. If it does neither and raises, the cost is
        unknown, so the hold stays open and becomes an unconfirmed charge at its deadline.
        """
        hold = Hold(self, self._retry(self.holds.hold, hold_request(amount, options)))
        yield hold
        if not hold._decided:
            hold.settle(hold.amount)

    def _retry(self, call: Callable[[Request], Response], request: Request, *, lasting: bool = False) -> Response:
        retries = Retries(self.patience, lasting=lasting)
        while True:
            try:
                return call(request)
            except ConnectError as error:
                time.sleep(retries.pause_after(error))


class Hold(Granted):
    def __init__(self, client: Client, response: HoldResponse) -> None:
        super().__init__(response)
        self._client = client

    def settle(self, cost: Money) -> SettleResponse:
        """Charges the real cost, and frees the rest."""
        self._decided = True
        return self._client._retry(self._client.holds.settle, SettleRequest(hold_id=self.id, cost=money(cost)))

    def release(self, reason: str = "") -> None:
        """Frees a hold of which nothing was spent."""
        self._decided = True
        self._client._retry(self._client.holds.release, ReleaseRequest(hold_id=self.id, reason=reason))
