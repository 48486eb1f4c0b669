"""Shows what the library logs as tidy lines."""

from __future__ import annotations

import logging
from pathlib import Path

from runtime.cli.exits import users_frames
from runtime.cli.screen import Line, Screen
from runtime.cli.text import brief
from runtime.courier import logger
from runtime.errors import describe, root_cause

_REMEMBERED = 1000


def show_logs(screen: Screen) -> None:
    logger.addHandler(_Lines(screen))
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))  # which is where a tool's exception is logged


class _Lines(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen = screen
        self._shown: set[tuple[str, str]] = set()

    def emit(self, record: logging.LogRecord) -> None:
        error = root_cause(record.exc_info[1]) if record.exc_info and record.exc_info[1] else None
        if record.levelno < logging.WARNING and error is None:
            return
        text, frames = record.getMessage(), users_frames(error) if error else []
        place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:4])
        if error is not None:
            if (text, place) in self._shown:  # an observer that raises does so for every event
                return
            if len(self._shown) < _REMEMBERED:
                self._shown.add((text, place))
            text = f"{text} {brief(describe(error), 300)}"
        self._screen.show(Line("warning", "", text, [place] if place else ()))
