"""`bricks runs` and `bricks prune`."""

from __future__ import annotations

import re
import sys
from datetime import timedelta
from functools import partial
from typing import Annotated, get_args

import anyio
import typer

from runtime.cli import options as flag
from runtime.cli.modes.machine import json_line
from runtime.cli.terminal.streams import claim_stdout
from runtime.cli.text import columns, counted, printable
from runtime.errors import ConfigError
from runtime.journal.events import Status
from runtime.runtime import Runtime
from runtime.stores import locations
from runtime.stores.base import RunInfo, RunState

_STATES: tuple[RunState, ...] = ("queued", "running", "interrupted", *get_args(Status))
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MOST_RUNS = 10**9


def runs(
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help=f"{', '.join(_STATES)}.")] = None,
    tag: flag.TagOption = None,
    limit: Annotated[
        int, typer.Option("--limit", metavar="N", min=0, max=_MOST_RUNS, help="How many to list, or 0 for all.")
    ] = 50,
    store: flag.StoreOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the stored runs, newest first."""
    wanted = next((each for each in _STATES if each == status), None)
    if status != wanted:
        raise ConfigError(f"{status!r:.100} is no status. They are {', '.join(_STATES)}.")
    out, location = claim_stdout(), flag.store_location(store)
    found = anyio.run(
        partial(Runtime(location).runs, status=wanted, tags=flag.parse_tags(tag), limit=limit + 1 if limit else None)
    )
    shown = found[: limit or None]
    if json:
        out.write(json_line([run.model_dump(mode="json") for run in shown]))
    elif shown:
        out.write(printable(_table(shown)))
    else:
        such = "such " if status or tag else ""
        print(printable(f"There are no {such}runs in {locations.shown(location)}."), file=out)
    if len(found) > len(shown):
        print(f"These are the newest {limit}. --limit 0 lists all.", file=sys.stderr)


def prune(
    older_than: Annotated[
        str, typer.Option("--older-than", metavar="AGE", help="Only runs that ended this long ago, such as 12h or 30d.")
    ] = "0s",
    include_failed: Annotated[
        bool, typer.Option("--include-failed", help="Failed, stopped and cancelled runs too. They cannot be resumed.")
    ] = False,
    store: flag.StoreOption = None,
) -> None:
    """Delete finished runs' journals, keeping their costs."""
    age = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)([smhdw])", older_than)
    if age is None:
        raise ConfigError(f"--older-than takes a number and s, m, h, d or w, such as 30d, not {older_than!r:.100}.")
    runtime, older = Runtime(flag.store_location(store)), timedelta(**{_UNITS[age[2]]: float(age[1])})
    count = anyio.run(partial(runtime.prune, older_than=older, include_failed=include_failed))
    print(f"Pruned {counted(count, 'run')}. Cost records are kept.")


def _table(found: list[RunInfo]) -> str:
    rows = [("RUN", "TEAM", "STATUS", "STARTED", "TAGS")] + [
        (
            run.run_id,
            run.name,
            f"{run.status} (pruned)" if run.pruned else run.status,
            f"{run.created_at.astimezone():%Y-%m-%d %H:%M:%S}",
            " ".join(f"{name}={value}" for name, value in run.tags.items()),
        )
        for run in found
    ]
    return columns(rows)
