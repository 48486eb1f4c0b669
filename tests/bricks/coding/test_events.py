import pytest

from bricks.coding import Permissions, Shell, run_agent
from bricks.providers import AuthError
from bricks.testing import ScriptedProvider, call
from runtime import RunFailed
from tests.support.coding import FIX, Sink, answers, env_for, make, new_file, patch, python

COMPLETED = ["action.completed", "observation.recorded"]
FAILED = ["action.failed", "observation.recorded"]
ASKED = ["approval.requested", "approval.resolved"]
READ = call("read_file", path="calc.py")


async def watch(repo, *replies, **parts):
    sink = Sink()
    await answers(repo, *replies, events=sink, **parts)
    return sink


async def test_model_calls_are_actions_too(repo):
    sink = await watch(repo, READ)

    assert sink.types(llm=True) == ["run.started", *["action.started", *COMPLETED] * 3, "run.completed"]
    assert [event.kind for event in sink[1:-1:3]] == ["llm", "read_file", "llm"]
    assert [len({event.action_id for event in sink[at : at + 3]}) for at in (1, 4, 7)] == [1, 1, 1]
    assert len({event.action_id for event in sink[1:-1]}) == 3
    assert (sink[0].mode, sink[0].workspace, sink[0].goal) == ("apply", str(repo), "the goal")
    assert sink[2].output == {"text": "", "tool_calls": [{"name": "read_file", "input": {"path": "calc.py"}}]}
    assert (sink[-1].phase, sink[-1].steps, sink[-1].output) == ("done", 2, "done")


@pytest.mark.parametrize(
    ("reply", "parts", "expected", "reason"),
    [
        (call("read_file", path="missing"), {}, FAILED, "exception"),
        (call("read_file", file="calc.py"), {}, FAILED, "invalid"),
        (call("delete_everything"), {}, FAILED, "invalid"),
        (call("read_file", path=".env"), {}, ["permission.denied", *FAILED], "denied"),
        (patch(new_file("../x")), {}, ["permission.denied", *FAILED], "denied"),
        (patch(FIX), {"approvals": None}, [*ASKED, *FAILED], "denied"),
        (patch(FIX), {}, [*ASKED, "patch.applied", *COMPLETED], None),
        (patch(FIX), {"permissions": Permissions()}, COMPLETED, None),
        (python("exit(3)"), {}, [*ASKED, *COMPLETED], None),
        (
            python("import time; time.sleep(99)"),
            {"shell": Shell(timeout=0.1)},
            [*ASKED, "tool.timeout", *FAILED],
            "timeout",
        ),
    ],
)
async def test_the_order_of_events(repo, reply, parts, expected, reason):
    sink = await watch(repo, reply, **parts)

    assert sink.types() == ["run.started", "action.started", *expected, "run.completed"]
    assert len({event.action_id for event in sink[1:-1] if event.kind != "llm"}) == 1
    assert sink.one("observation.recorded").ok == (reason is None)
    assert reason is None or sink.one("action.failed").reason == reason


async def test_a_failed_model_call_is_a_failed_action(repo):
    sink = Sink()

    with pytest.raises(RunFailed):
        await run_agent("fix", env_for(repo, llm=ScriptedProvider([AuthError("no entry")]), events=sink))

    assert sink.types(llm=True) == ["run.started", "action.started", *FAILED, "run.completed"]
    assert sink[-1].phase == "failed" and "no entry" in sink[-1].error


async def test_an_applied_patch_names_its_files(repo):
    sink = await watch(repo, patch(FIX + new_file("docs/new.md")))

    assert sink.one("patch.applied").files == ["calc.py", "docs/new.md"]
    assert sink.one("approval.resolved").decision == "approved"


async def test_values_are_whole(repo):
    make(repo, {"long.txt": "line\n" * 20_000})

    sink = await watch(repo, call("read_file", path="long.txt"))

    assert sink.one("action.completed").output == sink.one("observation.recorded").observation == "line\n" * 20_000


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_sink_that_raises_is_ignored_and_misses_nothing(repo, is_async):
    class Raising(Sink):
        def fail(self, event):
            self.append(event)
            raise RuntimeError("broken")

        async def fail_later(self, event):
            self.fail(event)

        emit = fail_later if is_async else fail

    sink = Raising()

    await answers(repo, READ, events=sink)

    assert sink.types(llm=True) == (await watch(repo, READ)).types(llm=True)
