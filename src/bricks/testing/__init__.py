"""Testing teams without a network."""

from bricks.testing.scripted import ScriptedProvider, call

__all__ = ["ScriptedProvider", "call"]
