"""Keeps a full worker from asking Temporal for more runs."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

_OTHER_SLOTS = FixedSizeSlotSupplier(100)  # the SDK's default


class SharedSlots(CustomSlotSupplier):
    """One limit for the pollers of all teams. The SDK calls this from several threads.

    An open poll counts only against its own task queue, or an idle team would keep the last slot from a busy one.
    So a poll that is open as the worker fills up can still bring one run too many.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._polls: dict[SlotPermit, str] = {}
        self._used: set[SlotPermit] = set()
        self._lock = threading.Lock()
        self._freed = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    def tuner(self) -> WorkerTuner:
        return WorkerTuner.create_composite(
            activity_supplier=self,
            workflow_supplier=_OTHER_SLOTS,
            local_activity_supplier=_OTHER_SLOTS,
            nexus_supplier=_OTHER_SLOTS,
        )

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        self._loop = asyncio.get_running_loop()
        while (permit := self.try_reserve_slot(ctx)) is None:
            self._freed.clear()
            await self._freed.wait()
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            if len(self._used) + list(self._polls.values()).count(ctx.task_queue) >= self._limit:
                return None
            permit = SlotPermit()
            self._polls[permit] = ctx.task_queue
            return permit

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        with self._lock:
            self._polls.pop(ctx.permit, None)
            self._used.add(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._lock:
            self._polls.pop(ctx.permit, None)
            self._used.discard(ctx.permit)
        if self._loop is not None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._freed.set)
