import pytest

from bricks import Brick, Intelligence, run_agent_loop, tool
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, InMemoryCheckpointer, Message, NotFound, Price, RunFailed, Runtime


def add(a: int, b: int) -> int:
    return a + b


@tool(needs_approval=True)
def wipe() -> str:
    return "wiped"


async def test_loop_events_tell_one_loops_story():
    events = []
    child = Brick("child", model=ScriptedProvider(["hi"]))
    provider = ScriptedProvider([call("add", a=1, b=2), call("wipe"), call("child", input="x"), "done"])
    agent = Intelligence(provider, "m", tools=[add, wipe, child], on_event=events.append, on_approval=lambda _: False)
    await agent.ask("go")

    steps = ["step-start", "step-finish"]
    assert [event.type for event in events] == [
        *steps,
        *["tool-call-start", "tool-call-finish"],
        *steps,
        *["tool-call-start", "tool-call-approval-required", "tool-call-denied"],
        *steps,
        *["tool-call-start", "tool-call-finish"],
        *steps,
        "loop-finish",
    ]
    assert (events[2].input, events[3].output, events[-1].output) == ({"a": 1, "b": 2}, 3, "done")
    assert [event.step_index for event in events if event.type == "step-start"] == [0, 1, 2, 3]


async def test_a_failure_is_a_loop_event():
    events = []
    with pytest.raises(RunFailed):
        await Intelligence(ScriptedProvider([OSError("down")]), "m").ask("go", on_event=events.append)
    assert (events[-1].type, events[-1].error) == ("error", "OSError: down")


async def test_callbacks_given_to_ask_replace_the_defaults_for_that_call():
    default, given = [], []
    provider = ScriptedProvider(
        lambda request: call("wipe") if len(request.messages) == 1 else request.messages[-1].text
    )
    agent = Intelligence(
        provider, "m", tools=[wipe], on_event=default.append, on_run_event=default.append, on_approval=lambda _: False
    )
    result = await agent.ask("go", on_event=given.append, on_run_event=given.append, on_approval=lambda _: True)
    assert (result.output, default) == ("wiped", [])
    assert "denied" in (await agent.ask("go")).output
    assert {"loop-finish", "run:finish"} <= {event.type for event in default} & {event.type for event in given}
    assert agent.usage.totals.calls == 4


async def test_bricks_share_an_intelligence_with_its_prices_and_usage():
    provider = ScriptedProvider(lambda request: request.instructions, usage=(1_000_000, 0))
    agent = Intelligence(provider, "m", instructions="shared", price_table={"scripted:*": Price(input=2, output=0)})
    runtime = Runtime(price_table={"scripted:m": Price(input=100, output=0)})
    one, two = Brick("one", intelligence=agent), Brick("two", intelligence=agent, instructions="own")

    assert [(await each.run("go", runtime=runtime)).output for each in (one, two)] == ["shared", "own"]
    assert (one.usage.totals.cost, agent.usage.totals.cost) == (2, 4)
    assert set(agent.usage.by_brick) == {"one", "two"}


async def test_the_loop_as_a_function_takes_a_history():
    provider = ScriptedProvider(["four"])
    messages = [{"role": "system", "content": "Count."}, "two", Message(role="assistant", text="three"), "and?"]
    result = await run_agent_loop(provider=provider, model="m", messages=messages)
    assert [message.role for message in provider.requests[0].messages] == ["system", "user", "assistant", "user"]
    assert result.output == "four"


async def test_the_function_resumes_what_ask_began():
    checkpointer = InMemoryCheckpointer()
    first = ScriptedProvider([call("add", a=1, b=2), OSError("down")])
    with pytest.raises(RunFailed):
        await Intelligence(first, "m", tools=[add], checkpointer=checkpointer).ask("go", run_id="r")

    second = ScriptedProvider(["3"])
    options = {"provider": second, "model": "m", "tools": [add], "checkpointer": checkpointer, "resume": True}
    assert (await run_agent_loop(run_id="r", messages=["ignored"], **options)).output == "3"
    assert [message.text for message in second.requests[0].messages] == ["go", "", "3"]
    with pytest.raises(NotFound):
        await run_agent_loop(run_id="typo", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "needs `messages`"), ({"messages": [{"role": "me"}]}, "role"), ({"resume": True}, "run_id")],
)
async def test_the_function_refuses_what_cannot_work(options, message):
    with pytest.raises(ConfigError, match=message):
        await run_agent_loop(provider=ScriptedProvider([]), model="m", **options)
