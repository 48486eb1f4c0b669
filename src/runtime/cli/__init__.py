"""The `bricks` command: a host that drives any Runnable from a terminal or a script.

`app` lists the `commands`. One that drives a run finds its team with `targets` or `finding`, and opens a `session`,
which reports through one of the `modes` and ends in a `state`, `hints` and one of the `exits`.
"""

from runtime.cli.app import main

__all__ = ["main"]
