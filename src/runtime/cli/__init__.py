"""The `bricks` command: a host that drives any Runnable from a terminal or a script."""

from runtime.cli.app import main

__all__ = ["main"]
