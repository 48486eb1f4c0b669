import anyio
import pytest

from bricks import Brick, tool
from bricks.providers import ContextOverflowError
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, InMemoryCheckpointer, RunBusy, RunFailed, Runtime, Untrusted
from structures import sequence
from tests.support.scripts import calling, echo, scripted


@pytest.fixture
async def runtime(database_or_none):
    async with Runtime(database_or_none) as runtime:
        yield runtime


@tool(needs_approval=True)
def confirm() -> str:
    return "confirmed"


def recaller(name="b", **options):
    """Answers with what it was told by the user so far."""
    return scripted(name, lambda request: "+".join(m.text for m in request.messages if m.role == "user"), **options)


async def say(team, runtime, *texts, conversation="c"):
    return [await team.run(text, runtime=runtime, conversation=conversation) for text in texts][-1]


async def test_a_brick_run_directly_gets_its_earlier_messages(runtime):
    def look() -> str:
        return "seen"

    provider = ScriptedProvider([call("look"), "one", "two", "other"])
    brick = Brick("b", model=provider, tools=[look])
    second = await say(brick, runtime, "first", "second")
    await say(brick, runtime, "elsewhere", conversation="d")

    assert [message.text for message in provider.requests[2].messages] == ["first", "", "seen", "one", "second"]
    assert [message.text for message in provider.requests[3].messages] == ["elsewhere"]
    assert [message.text for message in second.messages] == ["second", "two"]


@pytest.mark.parametrize(("history", "expected"), [(None, "a+b+c"), (1, "b+c"), (0, "c")])
async def test_history_keeps_the_last_turns(runtime, history, expected):
    assert (await say(recaller(history=history), runtime, "a", "b", "c")).output == expected


async def test_in_a_structure_each_brick_sees_inputs_and_final_outputs_and_a_tool_only_its_task(runtime):
    provider = ScriptedProvider(["draft 1", "draft 2"])
    last = calling("last", call("helper", input="task"), tools=[recaller("helper")])
    result = await say(sequence("s", Brick("first", model=provider), last), runtime, "a", "b")
    assert [(m.role, m.text) for m in provider.requests[1].messages] == [
        ("user", "a"),
        ("assistant", "task"),
        ("user", "b"),
    ]
    assert result.output == "task"


async def test_a_turn_that_runs_or_waits_keeps_the_next_out(runtime):
    async def interject(request):
        with pytest.raises(RunBusy, match="conversation 'c'"):
            await echo("other").run("x", runtime=runtime, conversation="c", run_id="other")
        return call("confirm") if len(request.messages) == 1 else "ok"

    brick = scripted("b", interject, tools=[confirm])
    paused = await say(brick, runtime, "a")
    with pytest.raises(RunBusy, match=paused.run_id):
        await say(recaller(), runtime, "b")
    await brick.resume(paused, decisions={paused.pending[0].id: True})
    await brick.resume(paused)
    assert (await say(recaller(), runtime, "b")).output == "a+b"


async def test_a_turn_cancelled_mid_tool_leaves_a_valid_history(runtime):
    async def wait() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    await say(recaller(), runtime, "a")
    with anyio.CancelScope() as scope:
        await say(calling("b", call("wait"), tools=[wait]), runtime, "lost")
    provider = ScriptedProvider(["ok"])
    await say(Brick("b", model=provider), runtime, "b")
    assert [message.text for message in provider.requests[0].messages] == ["a", "a", "b"]


async def test_a_resumed_turn_sees_the_conversation_as_it_began(runtime):
    await say(recaller(), runtime, "a")
    with pytest.raises(RunFailed) as caught:
        await say(scripted("b", OSError()), runtime, "b")
    await say(recaller(), runtime, "c")
    assert (await recaller().resume(caught.value.result)).output == "a+b"


async def test_untrusted_content_stays_untrusted_in_later_turns(runtime):
    await say(recaller(), runtime, Untrusted("a"))
    assert (await say(calling("b", call("confirm"), tools=[confirm]), runtime, "b")).pending[0].trust == "untrusted"


async def test_overflow_drops_the_oldest_turns_of_the_conversation(runtime):
    def reply(request):
        if len(request.messages) > 5:
            raise ContextOverflowError("too long")
        return request.messages[0].text

    assert (await say(scripted("b", reply), runtime, *"abcde")).output == "c"


async def test_a_conversation_outlives_its_process_and_its_pruned_runs(database):
    async with Runtime(database) as runtime:
        await say(recaller(), runtime, "a")
        assert await runtime.prune() == 1
    async with Runtime(database) as runtime:
        ids = [await recaller().submit(text, runtime=runtime, conversation="c") for text in "bcd"]
        await runtime.work(recaller(), until_idle=True)
        assert (await recaller().resume(ids[-1], runtime=runtime)).output == "a+b+c+d"


@pytest.mark.parametrize("runtime", [None, Runtime(InMemoryCheckpointer())])
async def test_a_conversation_with_nowhere_to_be_kept_is_refused(runtime):
    with pytest.raises(ConfigError, match="Runtime"):
        await say(recaller(), runtime, "a")
