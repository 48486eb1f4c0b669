"""Mistakes in declaring and starting a team, each refused with its remedy."""

from collections.abc import Callable

import pytest

from bricks import Brick, Intelligence, Model, run_agent_loop
from bricks.providers import OpenAIChat
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, Price, RunFailed, RunStopped, Runtime
from structures import for_each, handoff, sequence
from tests.support.scripts import calling, echo, scripted

PROVIDER = ScriptedProvider(lambda request: "ok")
PRICE = Price(input=1, output=1)

DECLARATIONS = {
    "both model= and intelligence=": lambda: Brick("b", model=PROVIDER, intelligence=Intelligence(PROVIDER, "m")),
    "provider must be a": lambda: Model("openai", "m"),
    "cannot be a model's id": lambda: Model(PROVIDER, ""),
    "has many models": lambda: Brick("b", model=OpenAIChat("http://127.0.0.1:9/v1")),
    "has no JSON Schema": lambda: Brick("b", model=PROVIDER, output=Callable[[], int]),
    "not valid for the setting": lambda: Brick("b", model=PROVIDER, settings={"max_output_tokens": 0}),
    "a function of the Context alone": lambda: Brick("b", model=PROVIDER, instructions=lambda one, two: ""),
    "on_run_event must be a function": lambda: Runtime(on_run_event="print"),
    "price_table must map": lambda: Runtime(price_table=[PRICE]),
    "two prices for 'a:m'": lambda: Runtime(price_table={"a:m": PRICE, "A:M": Price(input=2, output=2)}),
    "must be a Price": lambda: Runtime(price_table={"a:m": 3}),
    "at least one other": lambda: handoff("h", echo("only"), []),
    "listener for 'paid' must be a function": lambda: echo("b").events.on("paid", "print"),
}
STARTS = {
    "cannot be a run_id": lambda: echo("b").run("go", run_id=""),
    "tags must be a dict": lambda: echo("b").run("go", tags=["acme"]),
    "with resume=True": lambda: run_agent_loop(provider=PROVIDER, model="m", messages="go", decisions={"a1": True}),
    "runs one node": lambda: for_each("each", echo("a")).add(echo("b")).run([]),
    "takes Bricks and Structures": lambda: Runtime().work(["team"]),
    "is no status": lambda: Runtime().runs(status="over"),
    "older_than must be a timedelta": lambda: Runtime().prune(older_than=7),
}


@pytest.mark.parametrize("words", DECLARATIONS)
def test_a_declaration_is_refused(words):
    with pytest.raises(ConfigError, match=words):
        DECLARATIONS[words]()


@pytest.mark.parametrize("words", STARTS)
async def test_a_call_is_refused(words):
    with pytest.raises(ConfigError, match=words):
        await STARTS[words]()


async def test_instructions_that_are_no_text_fail_the_run_before_any_call():
    with pytest.raises(RunFailed, match="must be text, not int") as failed:
        await echo("b", instructions=lambda ctx: 7).run("go")
    assert failed.value.result.usage.totals.calls == 0


async def test_a_child_cannot_have_a_conversation():
    async def chat(text):
        await echo("b").run(text, conversation="c")

    with pytest.raises(RunFailed, match="belongs to a whole run"):
        await sequence("team", chat).run("go")


async def test_a_child_that_cannot_run_fails_the_run_and_is_not_left_to_the_model(monkeypatch):
    monkeypatch.delenv("BRICKS_MODEL", raising=False)

    async def delegate() -> str:
        return (await Brick("modelless").run("go")).output

    with pytest.raises(RunFailed, match="lead/modelless has no model"):
        await calling("lead", call("delegate"), tools=[delegate]).run("go")


async def test_runs_with_ids_of_their_own_count_towards_the_depth_limit():
    runtime, started = Runtime(max_depth=4), []

    async def again(text):
        started.append(text)
        await team.run(text, run_id=f"run-{len(started)}", runtime=runtime)

    team = sequence("team", again)
    with pytest.raises(RunStopped, match="max_depth"):
        await team.run("go", runtime=runtime)
    assert len(started) == 2


async def test_a_mistake_in_the_first_model_is_not_hidden_by_the_fallback():
    brick = Brick("b", model=[ScriptedProvider([]), PROVIDER])
    with pytest.raises(RunFailed, match="is exhausted"):
        await brick.run("go")


async def test_decisions_are_given_by_id():
    result = await scripted("b", "ok").run("go")
    with pytest.raises(ConfigError, match="dict by request id"):
        await scripted("b").resume(result, decisions=[True])
