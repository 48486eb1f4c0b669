"""One pool of HTTP connections for each event loop, shared by every provider and closed when its loop ends."""

from __future__ import annotations

import atexit
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ssl import SSLContext
from typing import Any

import anyio
import anyio.lowlevel
import httpx2

from runtime.errors import ConfigError

# Calls are limited by `max_concurrency`, before they are journaled. An idle connection is given up just before the
# five seconds after which many servers drop it, since a request lost to that race would have an unknown cost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)
_CALLS_A_CLIENT = 8
"""A client scans all its connections for each request, so one for all calls at once would take quadratic time."""


class Pool:
    """As many small clients as the calls in flight need."""

    def __init__(self, loop: object) -> None:
        self.pid = os.getpid()
        self.keeper = self._keep_open(loop)
        self._tls: SSLContext | None = None
        self._clients: list[httpx2.AsyncClient] = []
        self._seats: list[httpx2.AsyncClient] = []
        """Each client once for every further call that it can take. The last has the warmest connections."""

    @contextmanager
    def client(self) -> Iterator[httpx2.AsyncClient]:
        if not self._seats:
            self._clients.append(self._new_client())
            self._seats = self._clients[-1:] * _CALLS_A_CLIENT
        client = self._seats.pop()
        try:
            yield client
        finally:
            self._seats.append(client)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            for client in self._clients:
                await client.aclose()

    def _new_client(self) -> httpx2.AsyncClient:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))  # one tenant's must not reach another's calls
        try:
            self._tls = self._tls or httpx2.create_ssl_context()
            return httpx2.AsyncClient(verify=self._tls, limits=_LIMITS, cookies=no_cookies)
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            # Its words are left out, since they may hold a proxy's password.
            raise ConfigError(
                f"No HTTP client can be made ({type(error).__name__}). Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and "
                "SSL_CERT_FILE; a SOCKS proxy needs httpx2[socks]. Or give the provider an http_client."
            ) from None

    async def _keep_open(self, loop: object) -> AsyncGenerator[None]:
        """Neither asyncio nor trio has a hook for a loop's end, but both close its unfinished generators then."""
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.close()


_pools: dict[Any, Pool] = {}


async def shared_pool() -> Pool:
    loop = anyio.lowlevel.current_token().native_token
    if loop not in _pools:
        _forget_closed_loops()
        _pools[loop] = Pool(loop)
        await anext(_pools[loop].keeper)
    return _pools[loop]


def _forget_closed_loops() -> None:
    """An asyncio loop that is driven by hand may be closed without its generators."""
    for loop in list(_pools):
        if hasattr(loop, "is_closed") and loop.is_closed():
            _pools.pop(loop, None)


@atexit.register
def _close_at_exit() -> None:
    """The loop behind `run_sync` never ends. A forked child leaves its parent's connections alone."""
    for loop, pool in list(_pools.items()):
        if pool.pid == os.getpid() and hasattr(loop, "is_running") and loop.is_running():
            import asyncio

            with suppress(TimeoutError, RuntimeError):
                asyncio.run_coroutine_threadsafe(pool.close(), loop).result(timeout=1)
