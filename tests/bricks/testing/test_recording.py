import json
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from bricks import Brick, Intelligence, Model
from bricks.providers import ModelReply, RateLimitError
from bricks.testing import RecordedStep, ScriptedProvider, call, record_provider, replay_provider
from runtime import Budget, ConfigError, Price, RunFailed, RunStopped, Runtime
from tests.support.recorded_team import billing

V1 = Path(__file__).parents[2] / "formats" / "v1" / "fixture.json"
ANSWER = "Refunded 12 €."


def v1_steps():
    return json.loads(V1.read_bytes())


async def record(script, **options):
    steps = []
    provider = record_provider(ScriptedProvider(script, **options), on_record=steps.append)
    return steps, await billing(provider).run("Order 7")


async def test_a_step_holds_the_request_with_reduced_tools_and_the_reply():
    (first, second), _ = await record([call("look_up", order=7), "done"])
    assert first.model_dump()["request"]["tools"] == ({"name": "look_up", "description": "Find an order."},)
    assert first.reply.tool_calls[0].input == {"order": 7}
    assert [message.role for message in second.request.messages] == ["user", "assistant", "tool"]
    assert (second.provider, second.model, second.reply.text) == ("scripted", "script", "done")
    assert RecordedStep.model_validate_json(second.model_dump_json()) == second


@pytest.mark.parametrize(
    "form",
    [
        lambda steps: steps,
        lambda steps: (step.model_dump() for step in steps),
        lambda steps: [step.model_dump_json() for step in steps],
        lambda steps: "\n".join(step.model_dump_json() for step in steps),
        lambda steps: json.dumps([step.model_dump(mode="json") for step in steps]).encode(),
    ],
)
async def test_steps_or_their_json_replay_the_same_run(form):
    steps, recorded = await record([call("look_up", order=7), "done"])
    replayed = await billing(replay_provider(form(steps))).run("Order 7")
    assert replayed.messages == recorded.messages
    assert replayed.usage.by_model == recorded.usage.by_model


async def test_a_call_too_many_ends_the_whole_run():
    steps, _ = await record([call("look_up", order=7), "done"])
    lead = ScriptedProvider([call("billing", input="Order 7"), "never"])
    with pytest.raises(RunFailed, match="fixtures exhausted"):
        await Brick("lead", model=lead, tools=[billing(replay_provider(steps[:1]))]).run("hi")
    assert len(lead.requests) == 1


async def test_a_replay_keeps_its_tokens_and_costs_nothing_under_a_budget_and_streamed():
    runtime = Runtime(price_table={"openai:*": Price(input=5, output=5)})
    async with billing(replay_provider(V1)).stream("Order 7", runtime=runtime, budget=Budget(cost="0.01")) as run:
        assert "".join([event.text async for event in run if event.type == "model:delta"]) == ANSWER
    totals = run.result.usage.totals
    assert (totals.total_tokens, totals.cost) == (300, 0)


async def test_recording_keeps_the_providers_price_and_retries():
    provider, steps = ScriptedProvider([RateLimitError("wait", retry_after=0), "ok"], usage=(10**6, 0)), []
    provider.retries, provider.default_price = 1, Price(input=2, output=0)

    async def keep(step):
        steps.append(step)

    result = await Intelligence(record_provider(provider, on_record=keep), "m").ask("hi")
    assert result.usage.totals.cost == Decimal(2)
    assert [step.reply.text for step in steps] == ["ok"]


async def test_a_callback_that_raises_loses_no_reply(caplog):
    provider = record_provider(ScriptedProvider(["ok"]), on_record=lambda step: 1 / 0)
    assert (await Brick("a", model=provider).run("hi")).output == "ok"
    assert "missing from the recording" in caplog.text


async def test_provider_state_is_replayed_and_settings_are_not_kept():
    steps = []
    provider = record_provider(ScriptedProvider([ModelReply(text="ok", state=["signed"])]), on_record=steps.append)
    await Brick("a", model=Model(provider, "m"), settings={"extra": {"api_key": "sk-secret"}}).run("hi")
    assert "sk-secret" not in steps[0].model_dump_json()
    state = (await Brick("a", model=replay_provider(steps[0])).run("hi")).messages[-1].state
    assert (state.model, state.data) == ("scripted:m", ["signed"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("indent", "newline"), [(None, "\n"), ("\t", "\r\n")])
def test_a_fixture_loads_however_it_was_saved(tmp_path, encoding, indent, newline):
    file = tmp_path / "steps.json"
    file.write_text(json.dumps(v1_steps(), indent=indent, ensure_ascii=False), encoding, newline=newline)
    for fixtures in (file, str(file), file.read_bytes()):
        assert billing(replay_provider(fixtures)).run_sync("Order 7").output == ANSWER


def test_the_version_1_fixture_opens():
    result = billing(replay_provider(V1)).run_sync("Order 7")
    assert (result.output, list(result.usage.by_model)) == (ANSWER, ["openai:gpt-6-luna"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "no-such-file.json", "no-such-file.json.* cannot be read"),
        (lambda: V1.read_bytes()[:200], "not valid JSON.*line"),
        (lambda: b'["caf\xe9"]', "not UTF-8"),
        (lambda: "[" * 100_000, "nested too deeply"),
        (lambda: b"\n", "is empty"),
        (lambda: None, "step 1, is not a valid recording"),
        (lambda: [v1_steps()[0] | {"version": 2}], "version 2.*Upgrade"),
        (lambda: [v1_steps()[0], v1_steps()[1] | {"reply": {"txet": "hi"}}], "step 2.*reply.txet"),
    ],
)
def test_a_bad_fixture_is_refused_with_its_cause(make, message):
    with pytest.raises(ConfigError, match=message):
        replay_provider(make())


async def test_a_step_is_plain_data():
    (step,), _ = await record(["done"])
    for part in (step, step.request, step.request.messages[0], step.request.tools[0]):
        assert {name for name in dir(type(part)) if not name.startswith("_")} <= set(dir(BaseModel))


async def test_recording_keeps_the_providers_lowest_output_cap():
    provider = ScriptedProvider(["short"])
    provider.min_output_tokens = 16
    with pytest.raises(RunStopped):
        await Brick("one", model=record_provider(provider, on_record=pytest.fail)).run("go", budget=Budget(tokens=25))
    assert not provider.requests


@pytest.mark.parametrize(("provider", "on_record"), [("openai:m", print), (ScriptedProvider([]), [])])
def test_recording_takes_a_provider_and_a_function(provider, on_record):
    with pytest.raises(ConfigError, match="Give a provider and a function"):
        record_provider(provider, on_record=on_record)
