import os
import select
import sys

import anyio
import pytest

from bricks.coding import Permissions, Shell, run_agent
from bricks.testing import call
from tests.support.coding import env_for, error_of, make, output_of, python
from tests.support.scripts import until


@pytest.fixture
def lifeline(repo):
    """The reading end of a pipe that a command's child holds open for as long as it lives."""
    os.mkfifo(repo / "lifeline")
    descriptor = os.open(repo / "lifeline", os.O_RDONLY | os.O_NONBLOCK)
    yield descriptor
    os.close(descriptor)


def with_a_child(then):
    script = f"exec 3>lifeline; trap '' TERM; sleep 100 & echo up >&3; echo started; {then}"
    return call("shell", command=["sh", "-c", script])


def is_readable(descriptor, seconds=0):
    return bool(select.select([descriptor], [], [], seconds)[0])


def assert_all_ended(lifeline):
    assert os.read(lifeline, 10) == b"up\n"
    assert is_readable(lifeline, 30) and os.read(lifeline, 1) == b""


async def test_a_time_out_ends_the_whole_process_group(repo, lifeline):
    error = await error_of(repo, with_a_child("wait"), shell=Shell(timeout=1.5))

    assert "timed out after 1.5 seconds" in error and error.endswith("started\n")
    assert_all_ended(lifeline)


async def test_a_command_that_ends_leaves_no_child_behind(repo, lifeline):
    assert await output_of(repo, with_a_child("exit 4")) == {"exit_code": 4, "output": "started\n"}
    assert_all_ended(lifeline)


async def test_a_cancelled_run_ends_its_command(repo, lifeline):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_agent, "wait", env_for(repo, with_a_child("wait")))
        await until(lambda: is_readable(lifeline))
        tasks.cancel_scope.cancel()

    assert_all_ended(lifeline)


async def test_commands_get_no_keys_whatever_they_are_called(repo, monkeypatch):
    for name in ("OPENAI_API_KEY", "GITHUB_TOKEN", "DATABASE_URL", "ODD_NAME"):
        monkeypatch.setenv(name, "made-up-secret")
    monkeypatch.setenv("WANTED", "yes")

    output = (await output_of(repo, call("shell", command=["env"]), shell=Shell(env=["WANTED"])))["output"]

    assert "made-up-secret" not in output and "WANTED=yes" in output and "PATH=" in output


async def test_words_reach_the_program_as_they_are(repo):
    words = ["$HOME", "*", "; touch made", "`id`"]

    assert (await output_of(repo, call("shell", command=["echo", *words])))["output"] == " ".join(words) + "\n"


async def test_a_command_runs_in_the_workspace_with_no_input_and_one_output(repo):
    code = "import os, sys; os.write(1, os.getcwdb() + sys.stdin.buffer.read()); os.write(2, b' \\xff')"

    assert (await output_of(repo, python(code)))["output"] == f"{repo} \ufffd"


async def test_long_output_keeps_its_start_and_end(repo):
    output = await output_of(repo, python("print('first', 'x' * 5_000_000, 'last')"), shell=Shell(max_output=12))

    assert output["output"] == "first \n[5,000,000 bytes left out]\n last\n"


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (["no-such-program"], "There is no command 'no-such-program'"),
        (["echo hello"], "one word an item"),
        (["./plain"], "Permission denied"),
        (["echo", "a\0b"], "null byte"),
        ([], "at least 1 item"),
        ("echo hello", "valid array"),
    ],
)
async def test_a_command_that_cannot_run_is_a_clear_error(repo, command, problem):
    make(repo, {"plain": "text"})

    assert problem in await error_of(repo, call("shell", command=command))


async def test_allowed_commands_match_by_whole_first_words(repo):
    parts = {"permissions": Permissions(allow=["echo 'a b'", [sys.executable, "-V"]]), "approvals": None}

    for command in (["echo", "a b"], ["echo", "a b", "c"], [sys.executable, "-V"]):
        assert (await output_of(repo, call("shell", command=command), **parts))["exit_code"] == 0
    for command in (["echo"], ["echo", "a bc"], ["./echo", "a b"], ["env", "echo", "a b"]):
        assert "nobody to ask" in await error_of(repo, call("shell", command=command), **parts)
