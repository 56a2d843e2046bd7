"""The client for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar, Unpack

from connectrpc.client import ConnectClient
from connectrpc.errors import ConnectError
from pyqwest import Client as HTTPClient

from ._connection import DEFAULT_PATIENCE, MAX_REPLY_BYTES, Bearer, Retries, server_url
from ._errors import outcome, present
from ._requests import Granted, HoldOptions, Money, RunOptions, hold_request, money, start_request
from .gen.stipend.v1.account_connect import AccountServiceClient
from .gen.stipend.v1.event_pb import Event
from .gen.stipend.v1.hold_connect import HoldServiceClient
from .gen.stipend.v1.hold_pb import HoldResponse, ReleaseRequest, SettleRequest, SettleResponse
from .gen.stipend.v1.key_connect import KeyServiceClient
from .gen.stipend.v1.run_connect import RunServiceClient
from .gen.stipend.v1.run_pb import GetRunRequest, Run, WatchRunRequest
from .gen.stipend.v1.spend_connect import SpendServiceClient

Service = TypeVar("Service", bound=ConnectClient)
Request = TypeVar("Request")
Response = TypeVar("Response")


class AsyncClient:
    """Is Client for asyncio, with the same methods and promises."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        patience: float = DEFAULT_PATIENCE,
        http_client: HTTPClient | None = None,
    ) -> None:
        self.url, self.patience, self._bearer, self._http = server_url(url), patience, Bearer(key), http_client
        self.runs = self.service(RunServiceClient)
        self.holds = self.service(HoldServiceClient)
        self.keys = self.service(KeyServiceClient)
        self.accounts = self.service(AccountServiceClient)
        self.spend = self.service(SpendServiceClient)

    def service(self, generated: type[Service]) -> Service:
        return generated(
            self.url, interceptors=[self._bearer], http_client=self._http, read_max_bytes=MAX_REPLY_BYTES, send_compression=None
        )

    async def run(self, prompt: str = "", **options: Unpack[RunOptions]) -> Run:
        return outcome((await self._retry(self.runs.start_run, start_request(prompt, options, wait=True), lasting=True)).run)

    async def start(self, prompt: str = "", **options: Unpack[RunOptions]) -> Run:
        return present((await self._retry(self.runs.start_run, start_request(prompt, options, wait=False))).run)

    async def wait(self, run_id: str) -> Run:
        return outcome((await self._retry(self.runs.get_run, GetRunRequest(run_id=run_id, wait=True), lasting=True)).run)

    async def events(self, run_id: str) -> AsyncIterator[Event]:
        retries, yielded = Retries(self.patience, lasting=True), 0
        while True:
            try:
                received = 0
                async for response in self.runs.watch_run(WatchRunRequest(run_id=run_id)):
                    for event in response.events[yielded - received :]:
                        yield event
                    received += len(response.events)
                    yielded = max(yielded, received)
                return
            except ConnectError as error:
                await asyncio.sleep(retries.pause_after(error))

    @asynccontextmanager
    async def hold(self, amount: Money, **options: Unpack[HoldOptions]) -> AsyncIterator["AsyncHold"]:
        hold = AsyncHold(self, await self._retry(self.holds.hold, hold_request(amount, options)))
        yield hold
        if not hold._decided:
            await hold.settle(hold.amount)

    async def _retry(
        self, call: Callable[[Request], Awaitable[Response]], request: Request, *, lasting: bool = False
    ) -> Response:
        retries = Retries(self.patience, lasting=lasting)
        while True:
            try:
                return await call(request)
            except ConnectError as error:
                await asyncio.sleep(retries.pause_after(error))


class AsyncHold(Granted):
    def __init__(self, client: AsyncClient, response: HoldResponse) -> None:
        super().__init__(response)
        self._client = client

    async def settle(self, cost: Money) -> SettleResponse:
        self._decided = True
        return await self._client._retry(self._client.holds.settle, SettleRequest(hold_id=self.id, cost=money(cost)))

    async def release(self, reason: str = "") -> None:
        self._decided = True
        await self._client._retry(self._client.holds.release, ReleaseRequest(hold_id=self.id, reason=reason))
