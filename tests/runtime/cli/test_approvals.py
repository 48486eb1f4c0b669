import getpass
import os
import signal

import pytest

from tests.support.cli import at_a_terminal, bricks, effects, paste, started, team, wait_until

needs_terminal = pytest.mark.skipif(not hasattr(os, "openpty"), reason="there are no pseudo-terminals here")


def rulings(folder):
    events = bricks("show", "r1", "--events-json", cwd=folder).json_lines
    return [(each["decision"], each["by"], each["reason"]) for each in events if each["type"] == "approval:resolved"]


def test_without_a_terminal_the_run_pauses_and_the_printed_command_approves(tmp_path):
    run = bricks("run", team("gullible"), "x", "--run-id", "r1", cwd=tmp_path, input="y\n")
    assert (run.code, run.out, effects(tmp_path)) == (3, "", [])
    assert "gullible asks to run pay" in run.err
    assert '{"to":"mallory\\u001b[2K\\u202e","amount":5}' in run.err
    assert "untrusted" in run.err
    assert "--store" not in run.err
    assert paste(run.err, "approve", cwd=tmp_path).out == "paid\n"
    assert len(effects(tmp_path)) == 1
    assert rulings(tmp_path) == [("approved", getpass.getuser(), None)]


def test_several_requests_are_decided_by_id_and_each_only_once(tmp_path):
    def command(*arguments):
        return bricks(*arguments, cwd=tmp_path)

    pending = command("run", team("payers"), "x", "--run-id", "r1", "--json").json["pending"]
    ids = {request["input"]["to"]: request["id"] for request in pending}
    unnamed, unknown = command("approve", "r1"), command("approve", "r1", "a0")
    assert (unnamed.code, unknown.code) == (2, 2)
    assert all(each in unnamed.err and each in unknown.err for each in ids.values())

    edit = ("approve", "r1", ids["ann"], "--edit", '{"amount": 3}', "--by", "auditor")
    assert ids["bob"] in command(*edit).out
    assert "already edited by auditor" in command(*edit).out
    assert command("deny", "r1", ids["ann"]).code == 1
    assert effects(tmp_path) == []

    done = command("deny", "r1", "--reason", "too much", "--by", "owner", "--resume", "--json")
    assert (done.code, effects(tmp_path)) == (0, ["paid ann 3"])
    assert "too much" in done.json["output"]["second"]
    assert sorted(rulings(tmp_path)) == [("denied", "owner", "too much"), ("edited", "auditor", None)]


def test_a_worker_carries_on_what_was_approved(tmp_path):
    bricks("run", team("payers"), "x", "--run-id", "r1", cwd=tmp_path)
    assert bricks("approve", "r1", "--all", cwd=tmp_path).code == 0
    assert bricks("worker", team("payers"), "--until-idle", cwd=tmp_path).code == 0
    assert sorted(effects(tmp_path)) == ["paid ann 5", "paid bob 7"]


def test_a_call_in_doubt_can_be_marked_completed(tmp_path):
    with started("run", team("doubtful"), "x", "--run-id", "r1", cwd=tmp_path):
        wait_until(lambda: effects(tmp_path))
    paused = bricks("resume", "r1", cwd=tmp_path)
    assert (paused.code, "in_doubt" in paused.err, "--completed" in paused.err) == (3, True, True)
    done = bricks("approve", "r1", "--completed", "it went", "--resume", cwd=tmp_path)
    assert (done.out, effects(tmp_path)) == ("it went\n", ["waiting"])


def test_the_printed_command_finds_a_run_that_is_kept_by_a_checkpointer(tmp_path):
    (tmp_path / "team.py").write_text(
        "from runtime import FileCheckpointer, Runtime\nfrom cli_teams import payer\n"
        "runtime = Runtime(FileCheckpointer('saved'))"
    )
    teams = team("payer").removesuffix(":payer")
    (tmp_path / "cli_teams.py").symlink_to(teams)
    run = bricks("run", "team.py:payer", "x", cwd=tmp_path)
    assert paste(run.err, "approve", cwd=tmp_path).out == "paid ann 5\n"
    assert not (tmp_path / ".bricks").exists()


@needs_terminal
def test_at_a_terminal_it_asks_one_question_at_a_time(tmp_path):
    with at_a_terminal("run", team("payers"), "x", "--run-id", "r1", cwd=tmp_path) as terminal:
        terminal.expect("Approve?")
        terminal.type("yes and no\n")
        terminal.expect("Approve?", 2)
        assert terminal.text.count("asks to run pay") == 1
        terminal.type('e {"amount": 1}\ny\n')  # the second line comes before its question, and counts for nothing
        terminal.expect("Approve?", 3)
        terminal.type("n not today\n")
        assert terminal.exit_code() == 0
    assert effects(tmp_path) in (["paid ann 1"], ["paid bob 1"])
    assert rulings(tmp_path) == [("edited", getpass.getuser(), None), ("denied", getpass.getuser(), "not today")]


@needs_terminal
@pytest.mark.parametrize(("keys", "code"), [("l\n", 3), ("\x04", 3), (None, 130)])
def test_a_question_that_is_put_off_stays_open(tmp_path, keys, code):
    with at_a_terminal("run", team("payer"), "x", "--run-id", "r1", cwd=tmp_path) as terminal:
        terminal.expect("Approve?")
        terminal.type(keys) if keys else terminal.process.send_signal(signal.SIGINT)
        assert (terminal.exit_code(), effects(tmp_path)) == (code, [])
    assert bricks("approve", "r1", "--resume", cwd=tmp_path).out == "paid ann 5\n"


@needs_terminal
def test_a_terminal_gets_a_live_footer_and_its_cursor_back(tmp_path):
    with at_a_terminal("run", team("waiter"), "x", cwd=tmp_path) as terminal:
        terminal.expect("1 call · 15 tokens · $0.02 so far")
        (tmp_path / "go").touch()
        assert terminal.exit_code() == 0
        assert terminal.raw.rindex("\x1b[?25h") > terminal.raw.rindex("\x1b[?25l")


@needs_terminal
def test_under_no_color_a_terminal_gets_plain_lines(tmp_path):
    with at_a_terminal("run", team("echo"), "\x1b[31m", cwd=tmp_path, env={"NO_COLOR": "1"}) as terminal:
        assert terminal.exit_code() == 0
        assert "✓ done" in terminal.raw
        assert "\x1b" not in terminal.raw
