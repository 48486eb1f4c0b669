"""How a command ends."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NoReturn

from runtime.errors import BricksError, ConfigError, NotFound, RunExists, describe


def run_command(command: Callable[[], object]) -> NoReturn:
    """Run `command` as this process's whole job. One of our own errors becomes one message and an exit code."""
    try:
        command()
    except BricksError as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, (ConfigError, NotFound, RunExists)) else 1)
    sys.exit(0)
