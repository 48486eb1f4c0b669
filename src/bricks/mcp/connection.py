"""One connection to an MCP server, on a thread of its own.

The SDK's client must be entered and left by one task, yet it is shared by invocations that end in any order and may
run on different event loops. A task on its own loop outlives them all, and no run's pause or error passes through it.
"""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from bricks.mcp.endpoints import Endpoint
from runtime.concurrency.threads import Loop
from runtime.errors import BricksError, describe, root_cause

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult, Tool

T = TypeVar("T")

MAX_PAGES = 1000
MAX_TOOLS = 10_000


class Connection:
    """Starts connecting at once. Its methods may be called from any thread."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.listing: Future[list[Tool] | BricksError] = Future()
        """The server's tools once it is open, or why it did not open."""
        self.ended: Future[None] = Future()
        self.is_lost = False
        self._endpoint = endpoint
        self._timeout = timeout
        self._closing: Future[None] = Future()
        self._lock = threading.Lock()
        self._client: Client
        self._loop: asyncio.AbstractEventLoop
        threading.Thread(target=Context().run, args=[self._run], name="bricks-mcp", daemon=True).start()

    def tools(self) -> list[Tool]:
        """Waits for `listing`."""
        listing = self.listing.result()
        if isinstance(listing, BricksError):
            raise type(listing)(*listing.args)  # each waiter gets its own, since tracebacks pile up on a shared one
        return listing

    async def call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        await finished(self.listing)
        self.tools()
        with self._lock:
            if self._closing.done():
                raise self._cut_off()
            # The caller's context variables stay behind, since one of them may say that the backend is trio.
            call = Context().run(asyncio.run_coroutine_threadsafe, self._call(name, arguments), self._loop)
        try:
            await finished(call)
        finally:
            call.cancel()
        if call.cancelled():
            raise self._cut_off()
        return call.result()

    def close(self) -> None:
        """Returns at once. `ended` is done when the server's process is gone."""
        with self._lock:
            if not self._closing.done():
                self._closing.set_result(None)

    # On the connection's thread

    def _run(self) -> None:
        try:
            anyio.run(self._live)
        finally:
            if not self.listing.done():
                self.listing.set_result(self._cut_off())
            self.ended.set_result(None)

    async def _live(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._hold_client)
            await finished(self._closing)
            tasks.cancel_scope.cancel()

    async def _hold_client(self) -> None:
        endpoint = self._endpoint
        try:
            from mcp import Client

            with anyio.move_on_after(self._timeout) as opening:
                async with Client(endpoint.transport(), cache=None) as self._client:
                    tools = await self._list_tools()
                    opening.deadline = float("inf")
                    self.listing.set_result(tools)
                    await anyio.sleep_forever()
            failure = BricksError(
                f"{endpoint} did not list its tools within {self._timeout:g} seconds. "
                "Check that it speaks MCP, or raise `connect_timeout`."
            )
        except Exception as raised:
            error = root_cause(raised)
            failure = error if isinstance(error, BricksError) else endpoint.unreachable(error)
        self.is_lost = True
        if not self.listing.done():
            self.listing.set_result(failure)

    async def _list_tools(self) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursors: list[str | None] = [None]
        while len(cursors) <= MAX_PAGES:
            page = await self._client.list_tools(cursor=cursors[-1])
            tools |= {tool.name: tool for tool in page.tools}
            if len(tools) > MAX_TOOLS or (page.next_cursor and page.next_cursor in cursors):
                break
            if not page.next_cursor:
                return list(tools.values())
            cursors.append(page.next_cursor)
        raise BricksError(
            f"{self._endpoint} has a list of tools that repeats a page, or runs past {MAX_TOOLS:,} tools or "
            f"{MAX_PAGES:,} pages. Mend the server's paging."
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        try:
            return await self._client.call_tool(name, arguments)
        except ConnectionClosedError:
            # Over HTTP only this request was lost, and others may be under way.
            self.is_lost = self.is_lost or self._endpoint.is_process
            failure = self._cut_off()
        except Exception as raised:
            error = root_cause(raised)
            self.is_lost = self.is_lost or isinstance(error, SessionNotFoundError)
            failure = BricksError(f"{self._endpoint} failed the call: {self._endpoint.redacted(describe(error))}")
        raise failure  # out here it has no context, which could hold a secret

    def _cut_off(self) -> BricksError:
        return BricksError(f"{self._endpoint} went away before it answered. The call may still have had its effect.")


async def finished(future: Future[T]) -> None:
    """Wait for another thread's future, on any backend and without holding a thread."""
    if not future.done():
        done, loop = anyio.Event(), Loop()
        future.add_done_callback(lambda _: loop.call_soon(done.set))
        await done.wait()
