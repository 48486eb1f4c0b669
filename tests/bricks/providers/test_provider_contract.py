"""What every API does alike, plain and streamed, through a Brick."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from bricks import Brick, File, run_agent_loop, tool
from bricks.providers import RefusalError
from runtime import Budget, Message, Price, RunFailed, RunStopped, Runtime, ToolCall
from structures import handoff
from tests.support.model_server import Say, failure
from tests.support.provider_calls import complete, run

PNG = File(b"\x89PNG\r\n\x1a\n picture")
PDF = File(b"%PDF-1.7 pages", name="terms.pdf")


class Ticket(BaseModel):
    kind: str


@pytest.fixture
def asked():
    return []


@pytest.fixture
def look_up(asked):
    def look_up(order: int = 0) -> str:
        """Find an order."""
        asked.append(order)
        return f"order {order} has shipped"

    return look_up


async def test_a_tool_loop_ends_in_a_typed_answer_and_an_exact_bill(server, api, streamed, look_up, asked):
    calls = [("a", "look_up", '{"order": 1}'), ("b", "look_up", '{"order": 2}')]
    model = server.model(api, Say("Let me see.", calls, tokens=(100, 20)), Say('{"kind": "late"}', tokens=(200, 7)))
    brick = Brick("desk", model=model, instructions="Be brief.", tools=[look_up], output=Ticket)
    result = await run(brick, streamed=streamed, runtime=Runtime(price_table={str(model): Price(input=2, output=10)}))
    assert result.output == Ticket(kind="late")
    assert sorted(asked) == [1, 2]
    totals = result.usage.totals
    assert (totals.input_tokens, totals.output_tokens, totals.cost) == (300, 27, Decimal("0.00087"))
    assert server.last.get("stream", False) is streamed
    for part in ("Be brief.", "Let me see.", "order 1 has shipped", "order 2 has shipped", "kind"):
        assert part in json.dumps(server.last)


async def test_a_stream_gives_the_answer_in_pieces_and_none_of_the_reasoning(server, api):
    brick = Brick("desk", model=server.model(api, Say("Grüße, 世界 🌍", thought="secret")))
    async with brick.stream("Hello") as running:
        pieces = [event.text async for event in running if event.type == "model:delta"]
    assert pieces == ["Grüß", "e, 世", "界 🌍"]


async def test_missing_usage_is_unknown_and_not_zero(server, api, streamed):
    model = server.model(api, Say("Hi", tokens=None))
    runtime = Runtime(price_table={str(model): Price(input=1, output=1)})
    result = await run(Brick("desk", model=model), streamed=streamed, runtime=runtime)
    assert (result.output, result.usage.totals.cost, result.usage.totals.unknown_calls) == ("Hi", None, 1)


async def test_a_truncated_answer_is_billed_but_never_passed_off_as_finished(server, api, streamed):
    with pytest.raises(RunStopped, match="cut off") as caught:
        await run(Brick("desk", model=server.model(api, Say("The answer is", finish="length"))), streamed=streamed)
    assert caught.value.result.usage.totals.output_tokens == 5


async def test_a_refusal_is_a_typed_error_and_is_billed(server, api, streamed):
    with pytest.raises(RunFailed, match="Not that") as caught:
        await run(Brick("desk", model=server.model(api, Say("Not that.", finish="refusal"))), streamed=streamed)
    assert isinstance(caught.value.__cause__, RefusalError)
    assert caught.value.result.usage.totals.input_tokens == 10


@pytest.mark.parametrize("id", [None, "same", "functions.look_up:0"])
async def test_missing_and_repeated_call_ids_still_make_a_valid_history(server, api, streamed, look_up, asked, id):
    first = Say(calls=[(id, "look_up", '{"order": 1}'), (id, "look_up", '{"order": 2}')])
    model = server.model(api, first, Say(calls=[(id, "look_up", '{"order": 3}')]), Say("Done"))
    result = await run(Brick("desk", model=model, tools=[look_up]), streamed=streamed)
    assert sorted(asked) == [1, 2, 3]
    assert len({event.tool_call_id for event in result.events if event.type == "tool:call"}) == 3
    if id == "same":
        assert json.dumps(server.last).count('"same"') == 2


@pytest.mark.parametrize("arguments", ['{"order": 1', "[1]", '{"order": NaN}', '{"a":' * 300 + "1" + "}" * 300])
async def test_broken_arguments_run_nothing_and_the_model_is_told(server, api, streamed, look_up, asked, arguments):
    model = server.model(api, Say(calls=[("a", "look_up", arguments)]), Say("Sorry"))
    result = await run(Brick("desk", model=model, tools=[look_up]), streamed=streamed)
    assert (result.output, asked) == ("Sorry", [])
    assert "not a JSON object" in json.dumps(server.last)


async def test_empty_arguments_mean_none(server, api, streamed, look_up, asked):
    model = server.model(api, Say(calls=[("a", "look_up", "")]), Say("Done"))
    await run(Brick("desk", model=model, tools=[look_up]), streamed=streamed)
    assert asked == [0]


async def test_a_call_cut_off_before_its_arguments_is_not_run(server, api, streamed, look_up, asked):
    model = server.model(api, Say(calls=[("a", "look_up", "")], finish="length"), Say("Sorry"))
    result = await run(Brick("desk", model=model, tools=[look_up]), streamed=streamed)
    assert (result.output, asked) == ("Sorry", [])


async def test_a_call_by_an_impossible_name_can_be_sent_back(server, api, look_up):
    model = server.model(api, Say(calls=[("a", "tools.look up", "{}"), ("b", "", "{}")]), Say("Sorry"))
    assert (await Brick("desk", model=model, tools=[look_up]).run("Hello")).output == "Sorry"


async def test_a_given_history_with_loose_ends_is_mended(server, api):
    messages = [
        Message(role="tool", text="stray", tool_call_id="x"),
        Message(role="system", text="Be kind."),
        Message(role="user", text=" "),
        Message(role="assistant"),
        Message(role="assistant", tool_calls=(ToolCall(name="look_up", input={}, id="lost"),)),
        Message(role="user", text="Well?"),
    ]
    model = server.model(api, Say("Fine"))
    assert (await run_agent_loop(provider=model.provider, model="m", messages=messages)).output == "Fine"
    for part in ("stray", "Be kind.", "interrupted", "Well?"):
        assert part in json.dumps(server.last)


async def test_our_ids_may_repeat_between_the_turns_of_a_conversation(server, api, look_up, tmp_path):
    turn = [Say(calls=[(None, "look_up", "{}")]), Say("Done")]
    brick, runtime = Brick("desk", model=server.model(api, *turn * 3), tools=[look_up]), Runtime(tmp_path / "runs.db")
    async with runtime:
        for _ in range(3):
            await brick.run("Again", runtime=runtime, conversation="c")
    assert json.dumps(server.last).count("order 0 has shipped") == 3


async def test_a_call_and_two_handoffs_in_one_turn_each_get_one_result(server, api, look_up, asked):
    def call_everything(body):
        names = [each.get("function", each)["name"] for each in body["tools"]]
        return Say(calls=[(f"c{index}", name, "{}") for index, name in enumerate(names)], thought="SIGNED")

    front = Brick("front", model=server.model(api, call_everything), tools=[look_up])
    others = [Brick(name, model=server.model(api, Say("Taken"), id="other")) for name in ("billing", "returns")]
    assert (await handoff("desk", front, others).run("Hello")).output == "Taken"
    assert asked == [0]
    assert "SIGNED" not in json.dumps(server.last)


async def test_reasoning_goes_back_unchanged_after_a_resume(server, api, streamed, look_up, tmp_path):
    def brick(*script):
        return Brick("desk", model=server.model(api, *script), tools=[tool(look_up, needs_approval=True)])

    async with Runtime(tmp_path / "runs.db") as runtime:
        first = brick(Say("Hm.", [("a", "look_up", '{"order": 1}')], thought="SIGNED+/=="))
        paused = await run(first, streamed=streamed, runtime=runtime)
    async with Runtime(tmp_path / "runs.db") as runtime:
        await brick(Say("Done")).resume(paused.run_id, runtime=runtime, decisions={paused.pending[0].id: True})
    if api == "chat":
        assert server.last["messages"][1]["reasoning_content"] == "SIGNED+/=="
    elif api == "responses":
        reasoning, said, call = server.last["input"][1:4]
        assert reasoning == {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED+/=="}
        assert (said["id"], call["call_id"]) == ("msg_1", "a")
    else:
        assert server.last["messages"][1]["content"] == [
            {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED+/=="},
            {"type": "text", "text": "Hm."},
            {"type": "tool_use", "id": "a", "name": "look_up", "input": {"order": 1}},
        ]


@pytest.mark.parametrize("other", ["model", "provider", "api"])
async def test_reasoning_goes_to_no_other_model_in_a_fallback(server, api, look_up, other):
    first = server.model(api, Say(calls=[("a", "look_up", "{}")], thought="SIGNED"), failure(500, "down"), name="one")
    other_api = {"chat": "responses", "responses": "anthropic", "anthropic": "chat"}[api]
    second = server.model(
        other_api if other == "api" else api,
        Say("Done"),
        id="n" if other == "model" else "m",
        name="two" if other == "provider" else "one",
    )
    assert (await Brick("desk", model=[first, second], tools=[look_up]).run("Hello")).output == "Done"
    assert ["SIGNED" in json.dumps(each.body) for each in server.requests] == [False, True, False]


async def test_sending_reasoning_back_can_be_switched_off(server, api, look_up):
    model = server.model(api, Say(calls=[("a", "look_up", "{}")], thought="SIGNED"), Say("Done"), send_reasoning=False)
    await Brick("desk", model=model, tools=[look_up]).run("Hello")
    assert "SIGNED" not in json.dumps(server.last)


async def test_files_reach_the_model_from_inputs_and_from_tools(server, api):
    def scan() -> File:
        """Scan the terms."""
        return PDF

    model = server.model(api, Say(calls=[("a", "scan", "{}"), ("b", "scan", "{}")]), Say("Seen"))
    await Brick("desk", model=model, tools=[scan]).run(["What is this?", PNG])
    sent = json.dumps(server.last)
    assert (sent.count(PNG.base64), sent.count(PDF.base64)) == (1, 2)


async def test_a_huge_result_is_shrunk_until_the_server_takes_it(server, api, streamed):
    def fetch(size: int) -> str:
        """Fetch a page."""
        return "x" * size

    def within_limit(body):
        too_long = failure(400, "prompt is too long", code="context_length_exceeded")
        return too_long if len(json.dumps(body)) > 30_000 else Say("Read")

    calls = [Say(calls=[(f"c{size}", "fetch", f'{{"size": {size}}}')]) for size in (10, 1_000_000)]
    model = server.model(api, *calls, *[within_limit] * 5)
    result = await run(Brick("desk", model=model, tools=[fetch]), "The task", streamed=streamed)
    assert (result.output, result.usage.totals.calls) == ("Read", 3)
    assert "The task" in json.dumps(server.last)


async def test_lone_surrogates_are_replaced_in_both_directions(server, api, streamed):
    call = ToolCall(name="f", input={"path": "b\udc80"}, id="a")
    messages = [Message(role="user", text="a\ud800 🌍"), Message(role="assistant", tool_calls=(call,))]
    reply = await complete(server.model(api, Say("abc\ud83d")), messages, streamed=streamed)
    sent = json.dumps(server.last, ensure_ascii=False)
    assert "a\ufffd 🌍" in sent and "b\ufffd" in sent
    assert reply.text == "abc\ufffd"


async def test_a_budget_sends_its_cap(server, api):
    await Brick("desk", model=server.model(api, Say("Hi"))).run("Hello", budget=Budget(tokens=1000))
    assert 0 < server.last["max_output_tokens" if api == "responses" else "max_tokens"] < 1000


async def test_a_budget_covers_the_prompt_that_anthropic_adds_for_tools(server, look_up):
    model = server.model("anthropic", Say("Hi", tokens=(700, 5)), name="anthropic")
    with pytest.raises(RunStopped):
        await Brick("desk", model=model, tools=[look_up]).run("Hello", budget=Budget(tokens=600))
    assert not server.requests
