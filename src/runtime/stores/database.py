"""What the SQL store needs from a database, so that the store's logic is written once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """Takes SQL with `?` for each parameter."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> Cursor: ...


class Database(Protocol):
    """Failures of the database itself come out as `StoreError`."""

    location: str
    on_tick: Callable[[Connection], None] | None
    """Called a few times a second, off the event loop, while the database is open for writing."""

    @property
    def exists(self) -> bool: ...

    def write(self, job: Callable[[Connection], T]) -> Awaitable[T]:
        """Run `job` as one durable transaction. Jobs run in the order of these calls, even if nobody waits."""

    async def read(self, job: Callable[[Connection], T]) -> T:
        """Run `job` on one consistent snapshot."""

    def owner(self) -> str:
        """This process's id as an owner of runs. Call it inside `write`."""

    def is_alive(self, owner: str) -> bool:
        """False once the owner is proven dead."""

    async def close(self) -> None: ...
