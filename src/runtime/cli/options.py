"""The arguments and options that several commands share."""

from __future__ import annotations

import getpass
import os
from typing import Annotated, Any

import typer

from runtime.cost.budget import Budget
from runtime.data import jsontext
from runtime.errors import ConfigError

DEFAULT_STORE = ".bricks/runs.db"

TargetArgument = Annotated[str, typer.Argument(metavar="TARGET", help="The team, as file.py:name or module:name.")]
TargetsArgument = Annotated[
    list[str], typer.Argument(metavar="TARGET...", help="The teams. The first one's module supplies the Runtime.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN_ID", help="The run, as `bricks runs` lists it.")]

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help=f"A SQLite file or postgresql:// URL. By default BRICKS_STORE, or {DEFAULT_STORE}.",
    ),
]
TemporalOption = Annotated[
    str | None,
    typer.Option("--temporal", metavar="HOST:PORT", help="The Temporal server that hands runs to the workers."),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="TARGET", help="The run's team and its store, if the run does not lead to them."),
]
StoreTargetOption = Annotated[
    str | None, typer.Option("--target", metavar="TARGET", help="A team whose module's Runtime has the store.")
]
RunsAtOnceOption = Annotated[int, typer.Option("--limit", metavar="N", min=1, max=100_000, help="Runs at once.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="PROVIDER:MODEL", help="The model of Bricks that name none.")
]
PricesOption = Annotated[
    str | None, typer.Option("--prices", metavar="FILE", help="Prices to lay over the team's and the default ones.")
]
BudgetOption = Annotated[
    str | None, typer.Option("--budget", metavar="DOLLARS", help="The most that the whole run may cost.")
]
TagOption = Annotated[list[str] | None, typer.Option("--tag", metavar="NAME=VALUE", help="A tag. May be repeated.")]
TraceOption = Annotated[bool, typer.Option("--trace", help="Make OpenTelemetry spans.")]

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object at the end, in full.")]
EventsOption = Annotated[bool, typer.Option("--events-json", help="Print one event a line, compacted and masked.")]
ProtocolOption = Annotated[
    bool, typer.Option("--protocol-json", help="Print events in versioned envelopes, then the final state.")
]
MaskOption = Annotated[
    list[str] | None,
    typer.Option("--mask", metavar="REGEX", help="Mask this too in the two streaming modes. May be repeated."),
]


def _print_version(context: typer.Context, is_wanted: bool) -> None:
    if not is_wanted:
        return
    from importlib import metadata

    try:
        version = metadata.version("bricks-and-structures")
    except metadata.PackageNotFoundError:  # the source is on the path without being installed
        version = "unknown"
    print(context.info_name, version)
    raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version and exit.")
]


def store_location(flag: str | None) -> str:
    """The store that a command means: `--store`, else `BRICKS_STORE`, else the default."""
    return flag if flag is not None else os.environ.get("BRICKS_STORE") or DEFAULT_STORE


def parse_tags(flags: list[str] | None) -> dict[str, str] | None:
    tags: dict[str, str] = {}
    for flag in flags or ():
        name, equals, value = flag.partition("=")
        if not name or not equals:
            raise ConfigError(f"--tag takes NAME=VALUE, such as tenant=acme, not {flag!r:.100}.")
        if tags.setdefault(name, value) != value:
            raise ConfigError(f"The tag {name!r:.100} is given two values. A run has one for each name.")
    return tags or None


def parse_budget(dollars: str | None, earlier: Budget | None = None) -> Budget | None:
    """`--budget` replaces the cost of a run's earlier budget, and leaves its other limits."""
    if dollars is None:
        return None
    try:
        limits: dict[str, Any] = dict(earlier or ()) | {"cost": dollars.removeprefix("$")}
        return Budget(**limits)
    except ConfigError:
        raise ConfigError(f"--budget takes an amount of dollars, such as 0.50, not {dollars!r:.100}.") from None


def parse_json(text: str, what: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError as error:
        raise ConfigError(f"{what} is not JSON: {error}.") from None


def current_user() -> str:
    """Who the journal says decided, unless `--by` does."""
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return "terminal"
