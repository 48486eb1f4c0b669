"""Work that an event loop hands to a database's threads."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

import anyio

from runtime.stores.database import Connection
from runtime.threads import Loop

T = TypeVar("T")

TICK_SECONDS = 0.1


class Job(Generic[T]):
    """One transaction's work, and its outcome to await."""

    result: T
    error: BaseException | None = None

    def __init__(self, work: Callable[[Connection], T]) -> None:
        self.work = work
        self._loop = Loop()
        self._done = anyio.Event()

    def finish(self) -> None:
        self._loop.call_soon(self._done.set)

    def __await__(self) -> Generator[Any, None, T]:
        yield from self._done.wait().__await__()
        if self.error is not None:
            raise self.error
        return self.result
