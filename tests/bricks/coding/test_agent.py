import json
import subprocess
from decimal import Decimal

import pytest

from bricks.coding import AgentEnv, CommandResult, Patcher, Permissions, Workspace, coding_brick, run_agent
from bricks.testing import call
from runtime import Budget, ConfigError, Deny, Edit, Price, RunFailed, RunStopped, Runtime
from structures import sequence
from tests.support.coding import (
    FIX,
    PYTEST,
    Sink,
    answers,
    env_for,
    error_of,
    new_file,
    output_of,
    patch,
    python,
    snapshot,
)
from tests.support.scripts import echo


async def test_a_scripted_model_repairs_a_real_repository(repo):
    assert subprocess.run(PYTEST, cwd=repo, capture_output=True).returncode == 1
    tests = call("shell", command=PYTEST)

    before, found, read, patched, after = await answers(
        repo, tests, call("search", query="def add"), call("read_file", path="calc.py"), patch(FIX), tests
    )

    assert json.loads(before.text)["exit_code"] == 1 and "assert -1 == 5" in before.text
    assert found.text == "calc.py:1: def add(a, b):"
    assert read.text == "def add(a, b):\n    return a - b\n"
    assert json.loads(patched.text) == {"status": "applied", "files": ["calc.py"]}
    assert json.loads(after.text)["exit_code"] == 0
    assert subprocess.run(PYTEST, cwd=repo, capture_output=True).returncode == 0


async def test_by_default_a_patch_is_only_proposed(repo):
    before, asked = snapshot(repo), []

    output = await output_of(repo, patch(FIX), permissions=Permissions(), approvals=asked.append)

    assert output == {"status": "proposed", "files": ["calc.py"], "diff": f"diff --git a/calc.py b/calc.py\n{FIX}"}
    assert snapshot(repo) == before and not asked


@pytest.mark.parametrize("action", [patch(FIX), python("open('made', 'w')")])
async def test_with_nobody_to_ask_the_answer_is_no(repo, action):
    assert "nobody to ask" in await error_of(repo, action, approvals=None)


async def test_the_model_is_told_why_it_was_denied(repo):
    assert "not now" in await error_of(repo, patch(FIX), approvals=lambda request: Deny("not now"))


async def test_the_runtimes_handler_is_somebody_to_ask(repo):
    await run_agent("fix", env_for(repo, patch(FIX), approvals=None), runtime=Runtime(on_approval=lambda request: True))

    assert "a + b" in (repo / "calc.py").read_text()


async def test_nobody_is_asked_about_a_patch_that_does_not_apply(repo):
    asked = []

    await error_of(repo, patch(FIX.replace("a - b", "a * b")), approvals=asked.append)

    assert not asked


async def test_a_patch_that_comes_to_fit_after_the_check_does_not_run_unapproved(repo):
    class Late(Patcher):
        def plan(self, diff, fs):
            try:
                return super().plan(diff, fs)
            finally:
                (repo / "calc.py").write_text("def add(a, b):\n    return a * b\n")

    (message,) = await answers(repo, patch(FIX.replace("a - b", "a * b")), patch=Late(), approvals=None)

    assert message.is_error and "a * b" in (repo / "calc.py").read_text()


async def test_an_edited_action_is_checked_like_the_models(repo):
    edit = Edit({"diff": new_file("../outside")})

    assert "outside the workspace" in await error_of(repo, patch(FIX), approvals=lambda request: edit)


async def test_what_is_read_makes_later_requests_untrusted(repo):
    trust = []

    def note(request):
        trust.append(request.trust)
        return False

    await answers(repo, patch(FIX), call("read_file", path="calc.py"), patch(FIX), approvals=note)

    assert trust == ["trusted", "untrusted"]


async def test_it_works_in_a_structure_and_pauses_there_like_any_brick(repo):
    sink = Sink()
    team = sequence("team", echo("planner"), coding_brick(env_for(repo, patch(FIX), approvals=None, events=sink)))

    paused = await team.run("fix")
    assert "a - b" in (repo / "calc.py").read_text()
    result = await team.resume(paused, decisions={paused.pending[0].id: True})

    assert result.output == "done" and "a + b" in (repo / "calc.py").read_text()
    assert result.usage.by_brick["team/coder"].calls == 2
    assert sink[0].goal == "planner(fix)" and {event.path for event in sink} == {"team/coder"}
    assert sink.types() == [
        *("run.started", "action.started", "approval.requested", "run.completed"),
        *("approval.resolved", "run.started", "patch.applied", "action.completed", "observation.recorded"),
        "run.completed",
    ]


async def test_it_has_a_cost_and_keeps_to_a_budget(repo):
    runtime, sink = Runtime(price_table={"scripted:*": Price(input=1000, output=2000)}), Sink()
    env = env_for(repo, call("exists", path="calc.py"), events=sink)

    with pytest.raises(RunStopped) as stop:
        await run_agent("look", env, runtime=runtime, budget=Budget(calls=1))
    assert (sink[-1].phase, sink[-1].steps, sink[2].cost) == ("stopped", 1, Decimal("0.02"))
    result = await coding_brick(env).resume(stop.value.result, budget=Budget(calls=2))

    assert result.usage.totals.cost == Decimal("0.04")


async def test_each_capability_can_be_replaced(repo):
    class Memory(Workspace):
        def write(self, contents):
            self.written = {path: content.data for path, content in contents.items()}

    class Remote:
        timeout = 1

        async def run(self, command, folder):
            return CommandResult(7, f"{command} in {folder.name}")

    class Careful:
        apply = True

        def decide(self, action):
            return {"read_file": "ask", "search": "deny"}.get(action.kind, "allow")

    fs, before = Memory(repo), snapshot(repo)
    actions = patch(FIX), call("shell", command=["x"]), call("read_file", path="calc.py"), call("search", query="")

    _, ran, read, found = await answers(repo, *actions, fs=fs, shell=Remote(), permissions=Careful(), approvals=None)

    assert fs.written == {"calc.py": b"def add(a, b):\n    return a + b\n"} and snapshot(repo) == before
    assert json.loads(ran.text) == {"exit_code": 7, "output": "['x'] in repo"}
    assert "nobody to ask" in read.text and "not permitted" in found.text


async def test_a_path_and_plain_functions_will_do(repo):
    (repo / ".env").write_text("KEY=1")
    actions, seen = (python("print(1)"), call("read_file", path=".env"), patch(FIX)), []

    ran, read, patched = await answers(
        repo, *actions, fs=str(repo), permissions=lambda action: "allow", events=seen.append, approvals=None
    )

    assert json.loads(ran.text)["exit_code"] == 0 and "not permitted" in read.text
    assert json.loads(patched.text)["status"] == "proposed" and seen[-1].type == "agent.run.completed"


async def test_a_rule_can_let_patches_be_written_unasked(repo):
    await answers(
        repo, patch(FIX), fs=repo, permissions=Permissions(apply=True, rule=lambda _: "allow"), approvals=None
    )

    assert "a + b" in (repo / "calc.py").read_text()


async def test_an_answer_that_is_none_of_the_three_allows_nothing(repo):
    class Vague(Permissions):
        def decide(self, action):
            return False

    with pytest.raises(RunFailed, match="'allow', 'deny' or 'ask'"):
        await answers(repo, patch(FIX), permissions=Vague(apply=True))
    assert "a - b" in (repo / "calc.py").read_text()


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda repo: Workspace(repo / "calc.py"), "not a folder"),
        (lambda repo: AgentEnv(fs=7), "must be a Workspace"),
        (lambda repo: AgentEnv(fs=repo / "missing"), "not a folder"),
        (lambda repo: AgentEnv(events=[]), "emit"),
        (lambda repo: AgentEnv(shell="bash"), "must be a Shell"),
        (lambda repo: AgentEnv(permissions="allow"), "a Permissions or a function"),
        (lambda repo: AgentEnv(permissions=Permissions), "not the class"),
        (lambda repo: AgentEnv(permissions=run_agent), "plain function"),
        (lambda repo: Permissions(allow="pytest"), "as lists"),
        (lambda repo: Permissions(allow=[" "]), "cannot be empty"),
        (lambda repo: Permissions(allow=["echo 'a"]), "cannot be split"),
    ],
)
def test_a_wrong_declaration_is_refused(repo, build, problem):
    with pytest.raises(ConfigError, match=problem):
        build(repo)


def test_a_missing_git_is_named_before_any_model_is_called(repo, monkeypatch):
    monkeypatch.setenv("PATH", str(repo))

    with pytest.raises(ConfigError, match="needs git"):
        coding_brick(env_for(repo))
