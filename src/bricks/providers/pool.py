"""One HTTP client for each event loop, shared by every provider and closed when its loop ends."""

from __future__ import annotations

import atexit
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel
import httpx2

from runtime.errors import ConfigError

# Calls are limited by `max_concurrency`, before they are journaled. An idle connection is given up just before the
# five seconds after which many servers drop it, since a request lost to that race would have an unknown cost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=4)


class _Pool(NamedTuple):
    client: httpx2.AsyncClient
    keeper: AsyncGenerator[None]
    pid: int


_pools: dict[Any, _Pool] = {}


async def shared_client() -> httpx2.AsyncClient:
    loop = anyio.lowlevel.current_token().native_token
    if loop not in _pools:
        _forget_closed_loops()
        client = _new_client()
        keeper = _keep_open(loop, client)
        _pools[loop] = _Pool(client, keeper, os.getpid())
        await anext(keeper)
    return _pools[loop].client


def _new_client() -> httpx2.AsyncClient:
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))  # one tenant's must not reach another's calls
    try:
        return httpx2.AsyncClient(limits=_LIMITS, cookies=no_cookies)
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        # Its words are left out, since they may hold a proxy's password.
        raise ConfigError(
            f"No HTTP client can be made ({type(error).__name__}). Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and "
            "SSL_CERT_FILE; a SOCKS proxy needs httpx2[socks]. Or give the provider an http_client."
        ) from None


async def _keep_open(loop: object, client: httpx2.AsyncClient) -> AsyncGenerator[None]:
    """Neither asyncio nor trio has a hook for the end of a loop, but both close its unfinished generators then."""
    try:
        yield
    finally:
        _pools.pop(loop, None)
        with anyio.CancelScope(shield=True):
            await client.aclose()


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
                asyncio.run_coroutine_threadsafe(pool.client.aclose(), loop).result(timeout=1)
