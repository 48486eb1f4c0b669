"""The real command, against a model server on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from runtime import Runtime
from tests.support import cli, cli_teams
from tests.support.coding import FIX, PYTEST, make, snapshot
from tests.support.model_server import ModelServer, Raw, Say


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ModelServer() as server:
        monkeypatch.setattr(cli, "COMMAND", [sys.executable, "-m", "bricks.coding"])
        monkeypatch.setenv("LOCAL_BASE_URL", server.url)
        monkeypatch.setenv("BRICKS_MODEL", "local:m")
        monkeypatch.setenv("BRICKS_STORE", str(tmp_path / "runs.db"))
        yield server


agent = cli.bricks
PRICES = {"p.json": '{"local:m": {"input": 1000, "output": 2000}}'}


def calls(name, **arguments):
    return Say(calls=[(os.urandom(4).hex(), name, json.dumps(arguments))])


def is_fixed(repo):
    return "a + b" in (repo / "calc.py").read_text()


def test_it_repairs_a_repository_and_tells_each_action(server, repo, tmp_path):
    server.script += [calls("shell", command=PYTEST), calls("read_file", path=".env"), calls("patch", diff=FIX)]
    server.script += [calls("shell", command=PYTEST), Say("Fixed \x1b[2Jadd.")]
    make(tmp_path, PRICES)

    done = agent("fix the failing tests", "--workspace", repo, "--apply", "--yes", "--prices", "p.json", cwd=tmp_path)

    assert (done.code, done.out, is_fixed(repo)) == (0, "Fixed \\x1b[2Jadd.\n", True)
    lines = done.err.splitlines()
    assert lines[:3] == ["mode       apply", f"workspace  {repo}", "goal       fix the failing tests"]
    actions = [line for line in lines[:-1] if line.startswith(("✓", "!", "✗"))]
    assert [line.split()[:2] for line in actions[1::2]] == [
        ["!", "shell"],
        ["✗", "read_file"],
        ["✓", "patch"],
        ["✓", "shell"],
    ]
    assert "exit code 1" in actions[1] and all(re.search(r"\d m?s$", line) for line in actions) and len(actions) == 9
    assert lines[-1] == "✓ done  5 steps · 75 tokens · $0.10"


def test_by_default_standard_output_is_the_patch_and_nothing_is_written(server, repo):
    make(repo, {"calc.py": "def add(a, b):\r\n    return a - b\r\n"})
    server.script += [calls("patch", diff=FIX.replace("-1,2", "-7,9")), Say("Here it is.")]
    before = snapshot(repo)

    done = subprocess.run([*cli.COMMAND, "fix", "--yes"], cwd=repo, capture_output=True, check=True)

    assert snapshot(repo) == before and done.stderr.startswith(b"mode       propose") and b"Here it is." in done.stderr
    subprocess.run(["git", "apply"], cwd=repo, input=done.stdout, capture_output=True, check=True)
    assert (repo / "calc.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"


def test_the_patch_is_one_and_exact_after_a_resume_in_a_subfolder(server, repo):
    subprocess.run(["git", "init", "-q"], cwd=repo.parent, check=True)
    make(repo, {"f": b"a\nb\n\x0c\x1b\xe9\n"})
    edits = ["@@ -1 +1 @@\n-a\n+x\n", "@@ -2 +2 @@\n-b\n+y\n", "@@ -1 +1 @@\n-a\n+z\n"]
    server.script += [*(calls("patch", diff=f"--- a/f\n+++ b/f\n{each}") for each in edits), Say("ok")]
    first = subprocess.run([*cli.COMMAND, "fix", "--run-id", "r", "--max-steps", "2"], cwd=repo, capture_output=True)

    refused = agent("--resume", "r", "--apply", "--yes", cwd=repo)
    done = subprocess.run([*cli.COMMAND, "--resume", "r", "--max-steps", "9"], cwd=repo, capture_output=True)

    assert (first.returncode, refused.code, refused.out, done.returncode) == (4, 2, "", 0)
    assert "--apply would not write" in refused.err and b"disagree about f" in done.stderr
    subprocess.run(["git", "apply"], cwd=repo, input=done.stdout, capture_output=True, check=True)
    assert (repo / "f").read_bytes() == b"z\ny\n\x0c\x1b\xe9\n"


def test_at_a_terminal_a_proposals_control_characters_are_spelled_out(server, repo):
    server.script += [calls("patch", diff=FIX + "+\x1b[2Jgone\n"), Say("ok")]

    with cli.at_a_terminal("fix", cwd=repo) as terminal:
        terminal.expect("2Jgone")
        assert terminal.exit_code() == 0 and "+\\x1b[2Jgone" in terminal.text


def test_the_output_limit_can_be_raised_under_a_budget_and_is_kept(server, repo):
    server.script += [calls("exists", path="calc.py"), Say("ok")]
    flags = "--prices", "p.json", "--budget", "500", "--max-output-tokens", "20000", "--max-steps", "1"

    agent("fix", "--run-id", "r", *flags, cwd=make(repo, PRICES))
    agent("--resume", "r", "--max-steps", "2", cwd=repo)

    assert [each.body["max_tokens"] for each in server.requests] == [20000, 20000]


def test_bricks_show_and_approve_print_commands_that_work(server, repo, tmp_path):
    def run(command):
        return subprocess.run(command, shell=isinstance(command, str), cwd=tmp_path, capture_output=True, text=True)

    server.script += [calls("patch", diff=FIX), Say("ok")]
    with cli.at_a_terminal("fix", "--apply", "--run-id", "r", cwd=repo) as terminal:
        terminal.expect("Approve?")
        terminal.type("later\n")
        assert terminal.exit_code() == 3

    shown, refused = (run([sys.executable, "-m", "runtime.cli", name, "r"]) for name in ("show", "resume"))
    lines = (shown.stdout + shown.stderr).splitlines()
    carry_on = run(lines[lines.index("To approve:") + 1]).stdout.splitlines()[-1]

    assert carry_on == lines[-1] == refused.stderr.splitlines()[-1] and "bricks.coding --resume r" in carry_on
    assert run(carry_on).returncode == 0 and is_fixed(repo)


def test_with_nobody_to_ask_only_allowed_commands_run(server, repo):
    server.script += [calls("patch", diff=FIX), calls("shell", command=["touch", "no"])]
    server.script += [calls("shell", command=["touch", "yes"]), Say("ok")]

    done = agent("fix", "--apply", "--allow", "touch yes", "--json", cwd=repo)

    assert (done.code, done.json["status"], done.json["steps"], done.json["output"]) == (0, "done", 4, "ok")
    assert [each["is_error"] for each in done.json["messages"] if each["role"] == "tool"] == [True, True, False]
    assert not is_fixed(repo) and not (repo / "no").exists() and (repo / "yes").exists()


@pytest.mark.parametrize("mode", ["--events-json", "--protocol-json"])
def test_the_streams_carry_the_agents_events_compacted(server, repo, mode):
    long = "word " * 4000
    make(repo, {"long.txt": long})
    server.script += [calls("read_file", path="long.txt"), calls("shell", command=["cat", "long.txt"])]
    server.script += [calls("patch", diff=FIX + f"+{long}\n"), Say(long)]

    done = agent(long, "--apply", "--yes", mode, cwd=repo)

    events = done.json_lines
    if mode == "--protocol-json":
        assert {(each["protocol"], each["version"]) for each in events} == {("bricks-agent", 1)}
        assert (events[-1]["type"], events[-1]["state"]["status"]) == ("final-state", "done")
        events = [each["event"] for each in events[:-1]]
    assert (events[0]["type"], events[-1]["type"]) == ("agent.run.started", "agent.run.completed")
    assert all(each["type"].startswith("agent.") for each in events)
    assert [each["files"] for each in events if each["type"] == "agent.patch.applied"] == [["calc.py"]]
    assert "word " * 300 not in done.out and "[20000 bytes in all]" in done.out


def test_at_a_terminal_the_patch_is_shown_and_can_be_left_for_later(server, repo):
    server.script += [calls("patch", diff=FIX), Say("ok")]

    with cli.at_a_terminal("fix", "--apply", "--run-id", "r", cwd=repo) as terminal:
        terminal.expect("Approve?")
        assert "  | -    return a - b\n  | +    return a + b\n" in terminal.text
        terminal.type("later\n")
        assert terminal.exit_code() == 3 and "--resume r" in terminal.text and not is_fixed(repo)
    with cli.at_a_terminal("--resume", "r", cwd=repo.parent) as terminal:
        terminal.expect("Approve?")
        terminal.type("y\n")
        assert terminal.exit_code() == 0 and is_fixed(repo)


def test_a_killed_run_carries_on_by_its_id_and_runs_no_command_twice(server, repo, tmp_path, monkeypatch):
    kill = ["sh", "-c", "echo once >> log; kill -9 $PPID"]
    server.script += [calls("shell", command=kill), calls("patch", diff=FIX), Say("ok")]
    assert agent("fix", "--apply", "--yes", "--run-id", "r", cwd=repo).code == -signal.SIGKILL
    monkeypatch.delenv("BRICKS_MODEL")

    done = agent("--resume", "r", "--yes", cwd=tmp_path)

    assert (done.code, is_fixed(repo), (repo / "log").read_text(), len(server.requests)) == (0, True, "once\n", 3)
    assert "goal       fix\nrun        r (resumed)" in done.err and "some or all of its effect" in done.err


def test_an_interrupted_run_ends_with_a_command_that_resumes_it(server, repo):
    server.script += [Raw(status=None, then="stall"), Say("ok")]
    with cli.started("fix", "--protocol-json", cwd=repo) as process:
        cli.wait_until(lambda: server.requests)
        process.send_signal(signal.SIGINT)
        stopped = cli.ended(process)

    done = subprocess.run(stopped.err.splitlines()[-1], shell=True, cwd=repo.parent, capture_output=True, text=True)

    assert (stopped.code, stopped.json_lines[-1]["state"]["status"]) == (130, "cancelled")
    assert (done.returncode, done.stdout) == (0, "ok\n")


def test_a_budget_stops_it_before_it_spends(server, repo, tmp_path):
    server.script += [Say("ok")]
    flags = "--store", tmp_path / "other.db", "--json"

    stopped = agent("fix", "--prices", "p.json", "--budget", "0.001", *flags, cwd=make(repo, PRICES))
    assert (stopped.code, server.requests) == (4, [])
    done = agent("--resume", stopped.json["run_id"], "--budget", "50", *flags, cwd=tmp_path)

    assert (done.code, done.json["usage"]["totals"]["cost"]) == (0, "0.02")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([" "], "Give a goal"),
        (["fix", "--resume", "r"], "keeps its goal"),
        (["--resume", "unknown"], "runs.db"),
        (["fix", "--workspace", "missing"], "not a folder"),
        (["fix", "--timeout", "0"], "positive number"),
        (["fix", "--max-output-tokens", "0"], "max_output_tokens"),
        (["fix", "--model", "bare"], "provider:model"),
    ],
)
def test_wrong_usage_is_told_in_a_final_state(server, repo, arguments, problem):
    done = agent(*arguments, "--protocol-json", cwd=repo)

    (line,) = done.json_lines
    assert done.code == 2 and problem in done.err and problem in line["state"]["stop_reason"]


def test_it_prints_its_version(server, tmp_path):
    done = agent("--version", cwd=tmp_path)
    assert (done.code, done.out) == (0, f"bricks-agent {version('bricks-and-structures')}\n")


def test_a_run_that_is_not_found_may_be_in_another_store(server, tmp_path):
    refused = agent("--resume", "r", cwd=tmp_path)
    assert (refused.code, "name that with --store" in refused.err) == (2, True)


def test_it_does_not_resume_another_programs_run(server, tmp_path):
    cli_teams.echo.run_sync("x", runtime=Runtime(tmp_path / "runs.db"), run_id="r")
    refused = agent("--resume", "r", cwd=tmp_path)
    assert (refused.code, "Resume it with what started it" in refused.err) == (2, True)
