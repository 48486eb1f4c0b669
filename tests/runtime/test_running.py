"""Streams, cancellation, errors and sync use."""

import asyncio
import contextvars
import signal
import subprocess
import sys
import traceback

import anyio
import pytest

from bricks import Brick
from bricks.providers import Provider
from bricks.testing import call
from runtime import BricksError, NotFound, RunCancelled, RunExists, RunFailed, Runtime
from structures import parallel, sequence
from tests.support.scripts import calling, echo, of_type, scripted, until


class Endless(Provider):
    default_model = "m"

    async def complete(self, request):
        while True:
            request.on_text("word ")
            await anyio.sleep(0.001)


async def test_a_stream_has_the_runs_events_and_the_text_as_it_comes():
    async with scripted("b", "one two three").stream("go") as run:
        events = [event async for event in run]
    assert [event.text for event in of_type(events, "model:delta")] == ["one ", "two ", "three"]
    assert [event for event in events if event.type != "model:delta"] == run.result.events
    assert run.result.output == "one two three"


async def test_childrens_events_arrive_live_and_labelled():
    go_on = anyio.Event()

    async def slow(request):
        await go_on.wait()
        return "ok"

    started = set()
    async with parallel("team", scripted("a", slow), scripted("b", slow)).stream("go") as run:
        async for event in run:
            if event.type == "model:start":
                started.add(event.path)
            if started == {"team/a", "team/b"}:
                go_on.set()
    assert run.result.output == {"a": "ok", "b": "ok"}


async def test_leaving_a_stream_cancels_the_run_and_its_call_is_unknown_and_not_free():
    brick, chunks = Brick("b", model=Endless()), 0
    async with brick.stream("go") as run:
        with pytest.raises(BricksError, match="no result yet"):
            _ = run.result
        async for event in run:
            if (chunks := chunks + (event.type == "model:delta")) == 5:
                break
    totals = run.result.usage.totals
    assert (run.result.status, totals.calls, totals.unknown_calls, totals.cost) == ("cancelled", 1, 1, None)
    assert brick.usage.totals == totals


async def test_errors_come_out_of_a_stream_unwrapped():
    with pytest.raises(RunFailed):
        async with scripted("b", OSError("down")).stream("go") as run:
            events = []
            async for event in run:
                events.append(event)
    assert (events[-1].status, run.result.status) == ("failed", "failed")

    with pytest.raises(KeyError):
        async with Brick("b", model=Endless()).stream("go") as run:
            async for _ in run:
                raise KeyError


async def test_a_stream_inside_a_tool_joins_the_run():
    async def relay() -> str:
        async with echo("child").stream("a b") as run:
            return "".join([event.text async for event in run if event.type == "model:delta"])

    result = await calling("lead", call("relay"), tools=[relay]).run("go")
    assert (result.output, result.usage.totals.calls) == ("child(a b)", 3)


async def test_the_callers_cancellation_is_recorded_and_passes_through(tmp_path):
    async def wait() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    async def observer(event):
        await anyio.lowlevel.checkpoint()
        heard.append(event)

    heard, team = [], sequence("team", calling("b", call("wait"), tools=[wait]))
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        with anyio.CancelScope() as scope:
            await team.run("go", runtime=runtime, run_id="r", on_run_event=observer)
        assert scope.cancelled_caught
        events = await runtime.events("r")
        assert [(e.path, e.status) for e in events[-2:]] == [("team/b", "cancelled"), ("team", "cancelled")]
        assert heard == events
        assert (await runtime.usage()).totals.total_tokens == 15


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("after", range(12))
async def test_a_task_cancelled_at_any_point_leaves_its_run_free_and_resumable(after, tmp_path):
    async def work() -> str:
        return "ok"

    team = parallel("team", calling("a", call("work"), tools=[work]), echo("b"))
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        await echo("warm").run("go", runtime=runtime)
        task = asyncio.create_task(team.run("go", runtime=runtime, run_id="r"))
        await asyncio.sleep(after * 0.0004)
        task.cancel()
        await asyncio.wait([task])
        assert (await team.resume("r", runtime=runtime)).output == {"a": "ok", "b": "b(go)"}


async def test_a_model_that_never_waits_can_still_be_cancelled():
    async def nothing() -> None: ...

    brick = scripted("b", lambda request: call("nothing"), tools=[nothing], max_steps=10**9)
    with anyio.move_on_after(0.02) as scope:
        await brick.run("go")
    assert scope.cancelled_caught


async def test_the_runtime_cancels_a_run_in_memory():
    async def forever(request):
        tasks.start_soon(runtime.cancel, "r")
        await anyio.sleep_forever()

    runtime = Runtime()
    async with anyio.create_task_group() as tasks:
        with pytest.raises(RunCancelled) as caught:
            await scripted("b", forever).run("go", runtime=runtime, run_id="r")
    assert (await scripted("b", "ok").resume(caught.value.result)).usage.totals.unknown_calls == 1


async def test_the_cause_is_the_real_exception_with_its_traceback_and_never_a_group():
    def faulty(text):
        raise KeyError("mine")

    async def nested(text):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(parallel("inner", faulty, echo("e")).run, text)

    with pytest.raises(RunFailed, match="team/nested/inner/faulty failed") as caught:
        await parallel("team", nested).run("go")
    assert type(caught.value.__cause__) is KeyError
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "faulty"
    with pytest.raises(BricksError, match="no output"):
        _ = caught.value.result.output


async def test_without_a_store_a_run_lives_as_long_as_its_result():
    brick, runtime = echo("b"), Runtime()
    result = await brick.run("go", runtime=runtime, run_id="r")
    with pytest.raises(RunExists):
        await brick.run("again", runtime=runtime, run_id="r")
    assert (await brick.resume("r", runtime=runtime)).output == result.output
    with pytest.raises(NotFound, match="runtime="):
        await brick.resume("r")
    del result
    assert (await brick.run("again", runtime=runtime, run_id="r")).output == "b(again)"


async def test_sync_calls_work_inside_a_running_loop_and_keep_the_callers_context():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    brick = scripted("b", lambda request: tenant.get())
    assert [brick.run_sync("go").output for _ in range(2)] == ["acme", "acme"]


def test_a_sync_call_from_an_observer_of_a_sync_call_does_not_hang():
    inner = []
    echo("b").run_sync("go", on_run_event=lambda event: inner.append(echo("c").run_sync(event.type).output))
    assert inner[0] == "c(run:start)"


async def test_ctrl_c_in_a_sync_call_is_recorded_before_it_is_raised(tmp_path):
    program = """
import time
from bricks.testing import call
from runtime import Runtime
from tests.support.scripts import calling
def wait():
    print("waiting", flush=True)
    time.sleep(600)
calling("b", call("wait"), tools=[wait]).run_sync("go", run_id="r", runtime=Runtime(store=%r))
""" % str(tmp_path / "runs.db")  # noqa: UP031
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        await until(lambda: process.poll() is not None)
        assert b"KeyboardInterrupt" in process.stderr.read()
    assert (await Runtime(store=tmp_path / "runs.db").runs())[0].status == "cancelled"


def test_declaring_and_running_a_brick_imports_nothing_heavy():
    program = """
import sys
before = set(sys.modules)
import structures
from tests.support.scripts import echo
echo("b").run_sync("go")
imported = set(sys.modules) - before
print(*sorted({"networkx", "rich", "typer", "opentelemetry", "httpx2", "genai_prices", "sqlite3"} & imported))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
