"""The embedded store among other processes, and when its file lets it down."""

import gc
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from bricks.testing import call
from runtime import RunBusy, RunFailed, Runtime, StoreError
from runtime.stores import sqlite_file
from tests.support.scripts import calling, echo, scripted, until

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])

PRELUDE = """
import os, sys, time
from bricks import tool
from bricks.testing import call
from runtime import *
from tests.support.scripts import calling, echo
runtime = Runtime(store=sys.argv[1])
def work() -> str:
    print("working", flush=True)
    return sys.stdin.readline().strip()
def team(**options):
    return calling("lead", call("b", input="x"), tools=[calling("b", call("work"), tools=[tool(work, **options)])])
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@contextmanager
def process(path, program):
    command = [sys.executable, "-c", PRELUDE + program, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        try:
            yield running
        finally:
            running.kill()


def team():
    return calling("lead", call("b", input="x"), tools=[calling("b", call("work"), tools=[work])])


def work() -> str:
    return "taken over"


def change(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)


async def test_a_blocked_or_frozen_owner_keeps_its_run_and_a_dead_one_loses_it_at_once(path):
    runtime = Runtime(store=path)
    with process(path, "team().run_sync('go', runtime=runtime, run_id='r')") as owner:
        owner.stdout.readline()
        for _ in ("blocked", "frozen"):
            await runtime.work(team(), until_idle=True)
            with pytest.raises(RunBusy):
                await team().resume("r", runtime=runtime)
            assert (await runtime.runs())[0].status == "running"
            owner.send_signal(signal.SIGSTOP)
    assert [run.run_id for run in await runtime.runs(status="interrupted")] == ["r"]
    assert (await team().resume("r", runtime=runtime)).output == "taken over"


async def test_of_processes_that_resume_at_once_one_wins(path):
    with process(path, "print(team(needs_approval=True).run_sync('go', runtime=runtime, run_id='r').status)") as first:
        assert first.stdout.readline() == "paused\n"
    runtime = Runtime(store=path)
    (request,) = await runtime.pending("r")
    assert (request.path, request.tool_name) == ("lead/b", "work")
    await runtime.decide("r", request.id, True)

    program = """
print("ready", flush=True); sys.stdin.readline()
try: print(team(needs_approval=True).resume_sync("r", runtime=runtime).output)
except RunBusy: print("busy")
"""
    with process(path, program) as one, process(path, program) as two:
        for each in (one, two):
            each.stdout.readline()
        for each in (one, two):
            print(file=each.stdin, flush=True)
        said = {each.stdout.readline().strip(): each for each in (one, two)}
        assert said.keys() == {"working", "busy"}
        assert said["working"].communicate("once\n")[0] == "once\n"


async def test_a_stale_owners_appends_are_refused(path):
    program = """
try: team().run_sync("go", runtime=runtime, run_id="r")
except RunFailed as error: print(type(error.__cause__).__name__)
"""
    with process(path, program) as stale:
        stale.stdout.readline()
        shutil.rmtree(f"{path}-owners")  # its proof of life is lost
        runtime = Runtime(store=path)
        result = await team().resume("r", runtime=runtime)
        assert stale.communicate("stale\n")[0] == "RunBusy\n"
    assert await runtime.events("r") == result.events


async def test_cancel_reaches_another_process(path):
    program = """
try: team().run_sync("go", runtime=runtime, run_id="r")
except RunCancelled as error: print(error.result.status, flush=True); os._exit(0)
"""
    with process(path, program) as owner:
        owner.stdout.readline()
        assert await Runtime(store=path).cancel("r")
        assert owner.stdout.readline() == "cancelled\n"


async def test_processes_can_create_one_store_at_the_same_moment(path):
    program = "print(flush=True); sys.stdin.readline(); print(echo('b').run_sync('go', runtime=runtime).status)"
    with process(path, program) as a, process(path, program) as b, process(path, program) as c:
        for each in (a, b, c):
            each.stdout.readline()
        for each in (a, b, c):
            print(file=each.stdin, flush=True)
        assert [each.stdout.readline() for each in (a, b, c)] == ["done\n"] * 3
    assert len(await Runtime(store=path).runs()) == 3


async def test_a_forked_child_uses_the_store_and_does_not_keep_its_dead_parents_run(path):
    program = """
import threading
def work() -> str:
    if not os.fork():
        run = lambda: print(echo("c").run_sync("x", runtime=runtime, run_id="child").status, flush=True)
        threading.Thread(target=run).start()
        sys.stdin.readline()
        os._exit(0)
    time.sleep(600)
team().run_sync("go", runtime=runtime, run_id="r")
"""
    with process(path, program) as parent:
        assert parent.stdout.readline() == "done\n"
        parent.kill()
        parent.wait()
        assert (await team().resume("r", runtime=Runtime(store=path))).output == "taken over"


async def test_a_runtime_that_is_never_closed_loses_and_leaks_nothing(path):
    def writers():
        return sum(thread.name == "bricks-store" for thread in threading.enumerate())

    gc.collect()
    before = writers()
    for n in range(5):
        await echo("b").run("go", runtime=Runtime(store=path), run_id=str(n))
    await until(lambda: gc.collect() is not None and writers() <= before)
    assert [run.status for run in await Runtime(store=path).runs()] == ["done"] * 5
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    with closing(sqlite_file.prepare(path)) as db:
        assert db.execute("PRAGMA synchronous").fetchone() == (2,)


async def test_reading_creates_no_store(path):
    runtime = Runtime(store=path)
    assert (await runtime.runs(), await runtime.prune(), (await runtime.usage()).totals.calls) == ([], 0, 0)
    assert not path.exists()


def newer(path):
    echo("b").run_sync("go", runtime=Runtime(store=path))
    gc.collect()
    change(path, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "is not a database"),
        (lambda path: change(path, "CREATE TABLE customers (name)"), "another program's database"),
        (newer, "format version 2.*Upgrade"),
    ],
)
async def test_a_file_that_is_no_store_of_ours_is_refused_and_left_alone(path, make, message):
    make(path)
    before = path.read_bytes()
    async with Runtime(store=path) as runtime:
        for use in (runtime.runs, lambda: scripted("b", pytest.fail).run("go", runtime=runtime)):
            with pytest.raises(StoreError, match=message):
                await use()
    assert path.read_bytes() == before


async def test_a_folder_is_no_store(tmp_path):
    with pytest.raises(StoreError, match="cannot be opened"):
        await echo("b").run("go", runtime=Runtime(store=tmp_path))


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET body = replace(body, '\"input_tokens\":10', '\"input_tokens\":11') WHERE run = 1",
        "UPDATE events SET type = 'other' WHERE run = 1 AND seq = 2",
        "DELETE FROM events WHERE run = 1 AND seq = 3",
        "DELETE FROM events WHERE run = 1 AND seq = 5",
        "UPDATE parts SET body = '\"changed\"'",
    ],
)
async def test_a_damaged_record_is_named_and_spoils_no_other_run(path, damage):
    async with Runtime(store=path) as runtime:
        await echo("b").run("x" * 5000, runtime=runtime, run_id="hurt")
        await echo("b").run("go", runtime=runtime, run_id="fine")
        change(path, damage)
        for _ in range(2):
            with pytest.raises(StoreError, match=r"'hurt' is damaged.*event \d"):
                await echo("b").resume("hurt", runtime=runtime)
        assert (await echo("b").resume("fine", runtime=runtime)).output == "b(go)"


async def test_a_locked_store_stops_the_run_before_its_next_call_and_it_resumes_later(path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.05)

    async def lock() -> None:
        if not locks:
            locks.append(db.execute("BEGIN IMMEDIATE"))

    locks, brick = [], calling("b", call("lock"), tools=[lock])
    async with Runtime(store=path) as runtime:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            with pytest.raises(RunFailed, match="stayed locked"):
                await brick.run("go", runtime=runtime, run_id="r")
            assert brick.usage.totals.calls == 1
            with pytest.raises(StoreError, match="stayed locked"):
                await brick.run("go", runtime=runtime)
        await until(lambda: is_free(runtime))
        totals = (await brick.resume("r", runtime=Runtime(store=path))).usage.totals
        assert (totals.calls, totals.unknown_calls) == (2, 0)


async def is_free(runtime):
    return (await runtime.runs())[0].status != "running"


async def test_a_full_disk_stops_the_run_and_loses_nothing_that_was_stored(path):
    program = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def work() -> str:
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1] + "-wal"), -1))
    return "x" * 100_000
brick = team()
try: brick.run_sync("go", runtime=runtime, run_id="r")
except RunFailed as error: print(brick.usage.totals.calls, error)
"""
    with process(path, program) as owner:
        calls, message = owner.communicate()[0].split(" ", 1)
    assert calls == "2"
    assert "disk" in message and "full" in message
    result = await team().resume("r", runtime=Runtime(store=path))
    assert (result.output, result.usage.totals.calls) == ("taken over", 4)


async def test_a_read_only_store_can_be_read_and_says_why_it_cannot_run():
    program = """
import anyio, anyio.to_thread, trio
echo("warm").run_sync("loads what is imported lazily", runtime=Runtime(store=sys.argv[1] + "2"))
anyio.run(Runtime(store=sys.argv[1] + "2").runs)
os.chmod(os.path.dirname(sys.argv[1]), 0o555)
if os.geteuid() == 0: os.setuid(65534)
print(len(anyio.run(runtime.runs)))
try: echo("b").run_sync("go", runtime=runtime)
except StoreError as error: print(error, flush=True)
os._exit(0)
"""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        async with Runtime(store=path) as runtime:
            await echo("b").run("go", runtime=runtime)
        path.chmod(0o444)
        with process(path, program) as reader:
            count, message = reader.communicate()[0].splitlines()
    assert count == "1"
    assert "permissions" in message
