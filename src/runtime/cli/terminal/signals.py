"""Turns Ctrl-C, and the signals that ask a process to end, into a cancellation."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from runtime.concurrency.threads import Loop

_ECHO_SECONDS = 0.5
"""Wrappers such as `timeout` pass on a signal that the process group got too. That is not a second request."""


@contextmanager
def catch_signals(give_up: Callable[[], object]) -> Iterator[anyio.CancelScope]:
    """The first signal cancels the scope that this yields. The next calls `give_up`, on another thread."""
    scope, loop = anyio.CancelScope(), Loop()
    first: float | None = None
    giving_up = threading.Thread(target=give_up, name="bricks-give-up", daemon=True)

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            loop.call_soon(scope.cancel)
        elif time.monotonic() - first > _ECHO_SECONDS and giving_up.ident is None:
            giving_up.start()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield scope
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
