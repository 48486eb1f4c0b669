"""The commands of `bricks`, put together."""

from __future__ import annotations

from typing import NoReturn

import typer

from runtime.cli.exits import run_command

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def bricks() -> None:
    """Run teams of LLM agents, carry on their runs, and see what they cost."""


def main() -> NoReturn:
    """The entry point of the `bricks` command."""
    run_command(lambda: app(prog_name="bricks"))
