"""Where the server is, the key for it, and how long to keep trying."""

import os
import time
from typing import Any
from urllib.parse import urlsplit

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from connectrpc.request import RequestContext

from ._errors import raise_refusal

DEFAULT_URL = "http://127.0.0.1:8113"
DEFAULT_PATIENCE = 30.0
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0

# A run has every node's output, so it can be far larger than a message usually is.
MAX_REPLY_BYTES = 1 << 30


def server_url(given: str | None) -> str:
    url = (given or os.environ.get("STIPEND_URL", "")).strip().rstrip("/") or DEFAULT_URL
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ValueError(f"{'url' if given else 'STIPEND_URL'} is not a URL like {DEFAULT_URL}")
    return url


class Bearer:
    """An interceptor that sends a key with every call, synchronous or not."""

    def __init__(self, given: str | None) -> None:
        # An empty key that was given must not fall back on the environment's, which may have more rights.
        self._key = (os.environ.get("STIPEND_KEY", "") if given is None else given).strip()
        if not self._key:
            raise ValueError("there is no key: pass one, or set STIPEND_KEY to one from `stipend keys create`")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("the key has a character that no key has: copy it again")

    def on_start_sync(self, ctx: RequestContext[Any, Any], /) -> None:
        ctx.request_headers["authorization"] = f"Bearer {self._key}"

    def on_end_sync(self, token: None, ctx: RequestContext[Any, Any], error: Exception | None, /) -> None:
        pass

    async def on_start(self, ctx: RequestContext[Any, Any]) -> None:
        self.on_start_sync(ctx)

    async def on_end(self, token: None, ctx: RequestContext[Any, Any], error: Exception | None, /) -> None:
        pass


class Retries:
    """The attempts at one call that is safe to repeat. They go on until the patience is used up.

    A lasting call takes as long as its run. If it outlasts the patience it had reached the server, so the count starts afresh.
    """

    def __init__(self, patience: float, *, lasting: bool) -> None:
        self._patience, self._lasting, self._used, self._began = patience, lasting, 0.0, time.monotonic()

    def pause_after(self, error: ConnectError) -> float:
        """Returns the seconds until the next attempt, or raises if there is to be none."""
        raise_refusal(error)
        took = time.monotonic() - self._began
        self._used = 0 if self._lasting and took > self._patience else self._used + took
        if error.code != Code.UNAVAILABLE or self._used >= self._patience:
            raise error
        pause = min(FIRST_PAUSE + self._used, LONGEST_PAUSE)
        self._used, self._began = self._used + pause, time.monotonic() + pause
        return pause
