"""One HTTP client for each event loop, shared by every provider and closed when its loop ends."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import anyio
import anyio.lowlevel
import httpx2

# Calls are limited by `max_concurrency`, before they are journaled. An idle connection is given up just before the
# five seconds after which many servers drop it, since a request lost to that race would have an unknown cost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=4)

_pools: dict[Any, tuple[httpx2.AsyncClient, AsyncGenerator[None]]] = {}


async def shared_client() -> httpx2.AsyncClient:
    loop = anyio.lowlevel.current_token().native_token
    if loop not in _pools:
        _forget_closed_loops()
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))  # one tenant's must not reach another's calls
        client = httpx2.AsyncClient(limits=_LIMITS, cookies=no_cookies)
        keeper = _keep_open(loop, client)
        _pools[loop] = client, keeper
        await anext(keeper)
    return _pools[loop][0]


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
