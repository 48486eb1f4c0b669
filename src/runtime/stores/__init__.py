"""Where journals are kept."""

from __future__ import annotations

import os

from runtime.errors import ConfigError
from runtime.stores.base import Store
from runtime.stores.checkpoints import Checkpointer, CheckpointStore
from runtime.stores.memory import MemoryStore


def open_store(store: str | os.PathLike[str] | Checkpointer | None) -> Store:
    """The store that a `Runtime(store=...)` means. Nothing is touched until it is used."""
    if store is None:
        return MemoryStore()
    if isinstance(store, (str, os.PathLike)):
        location = os.fspath(store)
        if "://" in location:
            scheme = location.partition("://")[0]
            raise ConfigError(f"A {scheme}:// URL cannot be a store. Give the path of a SQLite file.")
        if location in ("", ":memory:"):
            raise ConfigError(f"{location!r} cannot be a store. Give a file's path, or no store to stay in memory.")
        from runtime.stores.sql import SqlStore
        from runtime.stores.sqlite import SqliteDatabase

        return SqlStore(SqliteDatabase(location))
    if isinstance(store, Checkpointer):
        return CheckpointStore(store)
    raise ConfigError(f"A store is a path, or an object with `save` and `load`, not a {type(store).__name__}.")
