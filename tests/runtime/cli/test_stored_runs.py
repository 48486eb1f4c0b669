import re

import pytest

from runtime import Runtime
from tests.support import cli_teams
from tests.support.cli import bricks, ended, started, team


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def stored(tmp_path):
    """Runs the command beside a store with a finished, a paused and a queued run, all started from Python."""
    async with Runtime(tmp_path / ".bricks" / "runs.db") as runtime:
        await cli_teams.echo.run("hello", runtime=runtime, run_id="finished", tags={"tenant": "[acme]"})
        await cli_teams.payer.run("x", runtime=runtime, run_id="waits")
        await cli_teams.echo.submit("later", runtime=runtime, run_id="next")
    return lambda *arguments: bricks(*arguments, cwd=tmp_path)


async def test_runs_lists_the_newest_first_and_filters(stored):
    rows = [line.split() for line in stored("runs").out.splitlines()[1:]]
    assert [row[:3] for row in rows] == [
        ["next", "echo", "queued"],
        ["waits", "payer", "paused"],
        ["finished", "echo", "done"],
    ]
    assert rows[2][-1] == "tenant=[acme]"
    assert [run["run_id"] for run in stored("runs", "--tag", "tenant=[acme]", "--json").json] == ["finished"]
    assert "--limit 0 lists all" in stored("runs", "--limit", "2").err
    assert stored("runs", "--status", "asleep").code == 2


async def test_show_prints_a_timeline_with_the_answer_and_the_bill(stored):
    shown = stored("show", "finished")
    assert (shown.code, shown.err) == (0, "")
    assert re.search(r"\d\d:\d\d:\d\d ✓ echo +replied hello.*\nhello\n\n✓ done.*Total: \$0", shown.out, re.DOTALL)
    assert "approve waits" in stored("show", "waits").out


async def test_a_run_started_from_python_needs_its_target(stored):
    refused = stored("approve", "waits", "--resume")
    assert (refused.code, "--target" in refused.err) == (2, True)
    assert stored("approve", "waits", "--resume", "--target", team("payer")).out == "paid ann 5\n"


async def test_prune_takes_only_finished_runs_of_the_given_age(stored):
    assert stored("prune", "--older-than", "30").code == 2
    assert "Pruned 0 runs" in stored("prune", "--older-than", "1h").out
    assert "Pruned 1 run." in stored("prune", "--include-failed").out
    assert [run["pruned"] for run in stored("runs", "--json").json] == [False, False, True]
    refusal = stored("show", "finished").err
    assert ("was pruned" in refusal, "--store" in refusal) == (True, False)


async def test_a_finished_run_is_neither_cancelled_nor_replaced(stored):
    assert "already ended as done" in stored("cancel", "finished").out
    again = stored("run", team("echo"), "x", "--run-id", "finished")
    assert (again.code, "already exists" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("runs", 0), ("prune", 0), ("show r1", 2), ("resume r1", 2), ("deny r1", 2), ("cancel r1", 2)],
)
def test_only_a_run_creates_a_store(tmp_path, arguments, code):
    done = bricks(*arguments.split(), cwd=tmp_path)
    assert (done.code, "Traceback" in done.err, list(tmp_path.iterdir())) == (code, False, [])


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("my notes " * 100)
    run = bricks("run", team("echo"), "x", "--store", "notes.txt", cwd=tmp_path)
    assert (run.code, len(run.err.splitlines()), "is not a database" in run.err) == (1, 1, True)
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize("arguments", ["runs URL", "URL", "runs --limit URL", "show URL --json", "runs --limit=URL"])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(tmp_path, arguments):
    url = "postgresql://ann:s3cret@127.0.0.1:1/runs?password=s3cret"
    done = bricks(*arguments.replace("URL", url).split(), cwd=tmp_path)
    assert (done.code, "s3cret" in done.out + done.err) == (2, False)


async def test_show_follows_a_decided_run_and_says_what_it_waits_for(stored, tmp_path):
    assert stored("show", "waits", "--follow").code == 3
    assert stored("approve", "waits").code == 0
    with started("show", "waits", "--follow", "--json", cwd=tmp_path) as follower:
        assert "waits for a `bricks worker`" in follower.stderr.readline()
        assert stored("worker", team("payer"), "--until-idle").code == 0
        done = ended(follower)
    assert (done.code, done.json["output"]) == (0, "paid ann 5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("approve waits --completed done", "pay has not started"),
        ("approve waits --edit [5]", "An edit is a JSON object"),
        ("approve waits --edit {} --all", "Choose one of"),
        ("approve waits --json", "Add --resume"),
        ("deny waits a1 --all", "not both"),
        ("deny finished", "waits for no decision. Its status is done"),
    ],
)
async def test_a_decision_that_makes_no_sense_is_refused_and_decides_nothing(stored, tmp_path, arguments, message):
    refused = stored(*arguments.split())
    assert (refused.code, message in refused.err) == (2, True)
    async with Runtime(tmp_path / ".bricks" / "runs.db") as runtime:
        assert len(await runtime.pending("waits")) == 1
