"""The arguments and options that several commands share."""

from __future__ import annotations

import os
from typing import Annotated

import typer

DEFAULT_STORE = ".bricks/runs.db"

StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help=f"Where runs are kept. By default BRICKS_STORE, or {DEFAULT_STORE}."),
]


def store_location(flag: str | None) -> str:
    """The store that a command means: `--store`, else `BRICKS_STORE`, else the default."""
    return flag if flag is not None else os.environ.get("BRICKS_STORE") or DEFAULT_STORE
