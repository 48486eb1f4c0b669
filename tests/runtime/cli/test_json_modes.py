import json
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest

from runtime.cli.schemas import write_schemas
from tests.support.cli import bricks, effects, ended, started, team, wait_until
from tests.support.cli_teams import KEY

SCHEMAS = Path(__file__).parents[3] / "docs" / "schemas"


def check(data, schema):
    jsonschema.Draft202012Validator(json.loads((SCHEMAS / f"{schema}.json").read_text())).validate(data)


def final_state(run):
    """Checks the whole stream against the protocol on the way."""
    *events, last = lines = run.json_lines
    assert {(line["protocol"], line["version"]) for line in lines} == {("bricks", 1)}
    assert [line["type"] for line in lines] == ["event"] * len(events) + ["final-state"]
    for line in events:
        check(line["event"], "event")
    check(last["state"], "final-state")
    return last["state"]


def test_the_published_schemas_are_those_of_the_models(tmp_path):
    write_schemas(tmp_path)
    stale = [file.name for file in tmp_path.iterdir() if file.read_text() != (SCHEMAS / file.name).read_text()]
    assert not stale, "run: python -m runtime.cli.schemas docs/schemas"


def test_json_is_one_object_in_full_and_show_gives_the_same(tmp_path):
    run = bricks("run", team("leaky"), "x", "--json", "--run-id", "r1", cwd=tmp_path)
    state = run.json
    assert (state["run_id"], state["status"], state["pending"]) == ("r1", "done", [])
    assert len(state["output"]) > 50_000
    assert [message["role"] for message in state["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert state["usage"]["totals"]["cost"] == state["usage"]["by_brick"]["worker"]["cost"] == "0.04"
    assert bricks("show", "r1", "--json", cwd=tmp_path).json == state
    assert bricks("resume", "r1", "--json", cwd=tmp_path).json == state


def test_events_are_the_journal_even_when_a_tool_and_its_subprocess_print(tmp_path):
    run = bricks("run", team("pair"), "x", "--events-json", "--run-id", "r1", cwd=tmp_path)
    assert [event["seq"] for event in run.json_lines] == list(range(1, len(run.json_lines) + 1))
    assert run.err == "from the tool\nfrom its child\n"
    assert bricks("show", "r1", "--events-json", cwd=tmp_path).out == run.out


def test_the_streams_are_compacted_and_masked(tmp_path):
    secrets = {"OTHER_API_KEY": "looks like nothing"}
    flags = ["--protocol-json", "--mask", r"ACCT-\d+"]
    run = bricks("run", team("leaky"), "it looks like nothing", *flags, cwd=tmp_path, env=secrets)
    output = final_state(run)["output"]
    assert output.startswith("Bearer [masked] [masked] xxx")
    assert output.endswith("x…[50030 bytes in all]")
    assert max(map(len, run.out.splitlines())) < 8000
    assert not any(secret in run.out for secret in (KEY, "abc123def456", "ACCT-1234", "looks like nothing"))


@pytest.mark.parametrize(
    ("name", "status", "code"),
    [("payer", "paused", 3), ("broken", "failed", 1), ("missing", "failed", 2), ("leaver", "failed", 1)],
)
def test_the_protocol_always_ends_with_the_final_state(tmp_path, name, status, code):
    run = bricks("run", team(name), "x", "--protocol-json", cwd=tmp_path)
    state = final_state(run)
    assert (run.code, state["status"], state["output"]) == (code, status, None)
    assert bool(state["pending"]) == (status == "paused")


def test_events_arrive_while_the_run_goes_on_and_ctrl_c_ends_the_protocol(tmp_path):
    with started("run", team("waiter"), "x", "--protocol-json", cwd=tmp_path) as process:
        while json.loads(process.stdout.readline())["event"]["type"] != "tool:call":
            pass
        process.send_signal(signal.SIGINT)
        run = ended(process)
    state = final_state(run)
    assert (run.code, state["status"], state["usage"]["totals"]["cost"]) == (130, "cancelled", "0.02")


@pytest.mark.parametrize("flags", [["--events-json"], []])
def test_a_reader_that_leaves_does_not_damage_the_run(tmp_path, flags):
    with started(
        "run", team("chatty"), "x", "--run-id", "r1", *flags, cwd=tmp_path, stderr=subprocess.STDOUT
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        (tmp_path / "go").touch()
        assert process.wait() == 0
    assert bricks("show", "r1", "--json", cwd=tmp_path).json["output"] == "went"


def test_a_reader_that_is_slow_does_not_hold_up_the_run(tmp_path):
    items = json.dumps(["word " * 190] * 40)
    with started("run", team("each"), items, "--input-json", "--protocol-json", cwd=tmp_path) as process:
        wait_until(lambda: bricks("runs", "--status", "done", "--json", cwd=tmp_path).json)
        assert process.poll() is None
        assert ended(process).json_lines[-1]["state"]["status"] == "done"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full device here")
def test_output_that_cannot_be_written_is_an_error(tmp_path):
    with (
        Path("/dev/full").open("w") as full,
        started("run", team("echo"), "x", "--json", cwd=tmp_path, stdout=full) as it,
    ):
        run = ended(it)
    assert (run.code, run.err) == (1, "Error: Standard output cannot be written: No space left on device.\n")


def test_show_follows_a_run_in_another_process_to_its_end(tmp_path):
    with started("run", team("waiter"), "x", "--run-id", "r1", "--protocol-json", cwd=tmp_path) as owner:
        wait_until(lambda: "waiting" in effects(tmp_path))
        assert final_state(bricks("show", "r1", "--protocol-json", cwd=tmp_path))["status"] == "running"
        with started("show", "r1", "--follow", "--protocol-json", cwd=tmp_path) as follower:
            first = follower.stdout.readline()
            (tmp_path / "go").touch()
            assert first + follower.stdout.read() == ended(owner).out
            assert follower.wait() == 0
