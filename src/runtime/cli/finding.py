"""Finds a stored run, and from it its team."""

from __future__ import annotations

from contextlib import suppress

import anyio

from runtime.cli.hints import Hints
from runtime.cli.options import store_location
from runtime.cli.state import StoredRun, has_location
from runtime.cli.targets import Target, load_target
from runtime.errors import BricksError, ConfigError
from runtime.runtime import Runtime


class FoundRun:
    """The run as it stands in `--store`, else in the store of `--target`, else in the default one."""

    def __init__(
        self, run_id: str, store: str | None, target: str | None, *, model: str | None = None, prices: str | None = None
    ) -> None:
        self._target, self._model, self._prices = target, model, prices
        self.stored = StoredRun(Runtime(store_location(store)), run_id)
        if target is not None and store is None:
            with suppress(BricksError):  # if the run is here, its model is known before its team is imported
                anyio.run(self.stored.read)
            self.stored = StoredRun(self.load_target().runtime(None), run_id)
        anyio.run(self.stored.read)
        self.runtime = self.stored.runtime
        self.location = str(self.runtime.store) if has_location(self.runtime) else None
        is_lost = target is None and "target" not in self.stored.origin
        resume = self.stored.origin.get("resume") if is_lost else None
        self.hints = Hints(self.runtime, "FILE.py:NAME" if is_lost and not resume else target, resume)

    def load_target(self) -> Target:
        """The team, loaded as it was when the run began unless the flags say otherwise."""
        origin = self.stored.origin
        text = self._target or origin.get("target")
        if text is None and "resume" in origin:
            command = self.hints.command("resume", self.stored.run_id)
            raise ConfigError(
                f"The run {self.stored.run_id!r} belongs to another program. To carry it on:\n  {command}"
            )
        if text is None:
            raise ConfigError(
                f"The run {self.stored.run_id!r} was started from Python, so it does not say where its team is. "
                "Add --target file.py:name."
            )
        model, prices = self._model or origin.get("model"), self._prices or origin.get("prices")
        return load_target(text, model=model, prices=prices, folder=origin.get("folder"))
