"""Webhooks across exits, kills and several processes, and from the command line."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.cli import bricks, ended, started, wait_until
from tests.support.webhooks import HANG, SECRET, signed

TEAM = """
import asyncio, os, signal, sys
import anyio
from bricks import Brick
from bricks.testing import ScriptedProvider
from runtime import Runtime
from runtime.webhooks import Hook, Webhook

def reply(request):
    with open("calls", "a") as file:
        file.write("call\\n")
    return "answer"

team = Brick("team", model=ScriptedProvider(reply))
webhooks = [Webhook({url!r}, secret={secret!r}, events="run.*", schedule={schedule}, timeout=600)]
runtime = Runtime("runs.db", webhooks=webhooks)
hook = Hook("in", team, scheme="github", secret={secret!r})

def die():
    os.kill(os.getpid(), signal.SIGKILL)
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


class Project:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.declare()

    def declare(self, schedule=(0, 0)):
        (self.folder / "team.py").write_text(TEAM.format(url=self.url, secret=SECRET, schedule=schedule))

    @contextmanager
    def script(self, code):
        command = [sys.executable, "-B", "-W", "error", "-c", f"from team import *\n{code}"]
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, code):
        with self.script(code) as process:
            return ended(process)

    def bricks(self, *arguments):
        return bricks(*arguments, cwd=self.folder, env={"BRICKS_STORE": "runs.db"})

    def work(self):
        assert self.bricks("worker", "team.py:team", "--until-idle").code == 0

    @property
    def calls(self):
        return (self.folder / "calls").read_text().count("call")


@pytest.fixture
def project(tmp_path, receiver):
    return Project(tmp_path, receiver.url.replace("127.0.0.1", "localhost"))  # a name, so that it is looked up


@pytest.mark.parametrize(
    "code",
    [
        "team.run_sync('hi', runtime=runtime)",
        "asyncio.run(team.run('hi', runtime=runtime))",
        "anyio.run(lambda: team.run('hi', runtime=runtime), backend='trio')",
        "team.run_sync('hi', runtime=Runtime(webhooks=webhooks))",
    ],
)
def test_a_short_script_delivers_before_it_exits(project, receiver, code):
    receiver.answers = [500]
    done = project.run(code)
    assert (done.code, receiver.types, "Traceback" in done.err) == (0, ["run.done"] * 2, False)


def test_a_silent_endpoint_does_not_keep_a_script_from_exiting(project, receiver):
    receiver.answers = [HANG]
    done = project.run("team.run_sync('hi', runtime=runtime)")
    assert (done.code, "The next process that works runs.db" in done.err) == (0, True)


@posix
def test_a_kill_between_a_runs_end_and_its_delivery_loses_nothing(project, receiver):
    receiver.answers = [500, 500, HANG]
    with project.script("print(team.run_sync('hi', runtime=runtime).output, flush=True); signal.pause()") as process:
        assert process.stdout.readline() == "answer\n"  # the run has not waited
        wait_until(lambda: len(receiver.requests) == 3)
    project.work()
    assert (receiver.types, project.calls) == (["run.done"] * 4, 1)
    assert len({(request.id, request.body) for request in receiver.requests}) == 1
    assert [each["status"] for each in project.bricks("webhooks", "list", "--json").json] == ["delivered"]


@posix
def test_a_kill_before_the_first_attempt_loses_nothing(project, receiver):
    project.run("async def main():\n await team.run('hi', runtime=runtime)\n die()\nasyncio.run(main())")
    project.work()
    assert (set(receiver.types), project.calls) == ({"run.done"}, 1)


@posix
def test_a_kill_between_the_answer_and_the_run_loses_nothing(project, receiver):
    receive = f"print(asyncio.run(hook.receive(*{signed('github', {'a': 1})!r}, runtime=runtime)).status, flush=True)"
    assert project.run(f"{receive}; die()").out == "202\n"
    assert project.run(receive).out == "200\n"
    project.work()
    assert (receiver.types, project.calls) == (["run.done"], 1)


def test_workers_share_the_deliveries_and_send_none_twice(project, receiver):
    project.run("async def main():\n for n in range(120): await team.submit(n, runtime=runtime)\nasyncio.run(main())")
    receiver.otherwise = HANG
    with ExitStack() as stack:
        command = ("worker", "team.py:team")  # with --until-idle, one may leave before the other has much to send
        quiet = {"stderr": subprocess.DEVNULL}
        workers = [stack.enter_context(started(*command, cwd=project.folder, **quiet)) for _ in range(2)]
        wait_until(lambda: len(receiver.requests) >= 32)  # so both are sending
        receiver.released.set()
        wait_until(lambda: len(receiver.requests) >= 120)
        for worker in workers:
            worker.terminate()
        assert [ended(worker).code for worker in workers] == [130, 130]
    assert list(Counter(request.id for request in receiver.requests).values()) == [1] * 120


def test_failures_are_listed_and_repeated_from_the_command_line(project, receiver):
    project.declare(schedule=[])
    receiver.answers = [500, 503]
    assert project.bricks("run", "team.py:team", "hi", "--run-id", "r1").code == 0
    id = receiver.requests[0].id
    row = project.bricks("webhooks", "list", "--status", "failed").out.splitlines()[1].split()
    assert row == [id, "run.done", "r1", project.url.removesuffix("/notices"), "failed", "1", "-", "HTTP", "500"]

    again = project.bricks("webhooks", "retry", "--failed", "--target", "team.py:team")
    assert (again.code, "HTTP 503" in again.out) == (1, True)

    left = project.bricks("webhooks", "retry", id)
    assert (left.code, "pending" in left.out, "bricks worker" in left.err, len(receiver.requests)) == (0, True, True, 2)
    project.work()
    assert [request.id for request in receiver.requests] == [id] * 3


def test_the_store_flag_moves_the_outbox_too(project, receiver):
    assert project.bricks("run", "team.py:team", "hi", "--store", "other.db").code == 0
    listed = project.bricks("webhooks", "list", "--store", "other.db", "--json").json
    assert ([each["status"] for each in listed], (project.folder / "runs.db").exists()) == (["delivered"], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["retry"], "--failed"), (["retry", "msg_1"], "no delivery"), (["list", "--status", "x"], "pending")],
)
def test_wrong_usage_names_the_remedy(project, arguments, message):
    done = project.bricks("webhooks", *arguments)
    assert (done.code != 0, message in done.err, "Traceback" in done.err) == (True, True, False)
