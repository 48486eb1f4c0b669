"""Event streams of runs that stay silent or go away."""

import anyio

from runtime import Runtime
from runtime.server import create_app
from runtime.server.api import events
from tests.support.served import echo


async def test_a_silent_stream_has_heartbeats_and_is_cut_off_if_its_run_is_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "HEARTBEAT_SECONDS", 0)
    written = []

    async def send(message):
        written.append(message.get("body", b""))
        if written[-1] == b":\n\n":
            await runtime.cancel("r")
            await runtime.prune(include_failed=True)

    async with Runtime(tmp_path / "runs.db") as runtime:
        await echo.submit("hi", runtime=runtime, run_id="r")
        app = create_app([], runtime=runtime)  # so nothing works the run
        scope = {"type": "http", "method": "GET", "path": "/runs/r/events", "query_string": b"", "headers": []}
        with anyio.fail_after(60):
            await app(scope, anyio.sleep_forever, send)
    assert (written[-2:], b"event: end" in b"".join(written)) == ([b":\n\n", b""], False)
