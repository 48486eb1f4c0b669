"""The ways of particular servers."""

import json

import pytest

from bricks import Brick
from runtime import Message, ToolCall
from runtime.data.messages import ProviderState
from tests.support.model_server import Raw, Say, render, stream
from tests.support.provider_calls import complete, run

HELLO = Message(role="user", text="Hello")


def ping() -> str:
    """Ping."""
    return "pong"


def deltas(*each):
    return stream(*({"choices": [{"delta": delta}]} for delta in each), "[DONE]")


def piece(arguments=None, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


A, B = '{"n": 1}', '{"n": 2}'
TWO_CALLS = {
    "interleaved": [piece("", "f", index=0, id="a"), piece(B[:3], "f", index=1, id="b"), piece(A, index=0),
                    piece(B[3:], index=1)],
    "one index": [piece(A, "f", index=0, id="a"), piece("", "f", index=0, id="b"), piece(B, index=0)],
    "one index, interleaved": [piece(A[:3], "f", index=0, id="a"), piece(B, "f", index=0, id="b"),
                               piece(A[3:], index=0, id="a")],
    "one index and one id": [piece(A, "f", index=0, id="a"), piece(B, "f", index=0, id="a")],
    "no index and no id": [piece(A, "f"), piece("", "f"), piece(B[:3]), piece(B[3:])],
    "id and name repeated": [piece(text, "f", index=index, id=str(index))
                             for index, whole in enumerate((A, B)) for text in (whole[:3], whole[3:], "")],
    "a new id on each piece": [piece(A[:3], "f", index=0, id="a"), piece(A[3:], index=0, id="x"),
                               piece(B, "f", index=1, id="b")],
    "an empty object first": [piece("{}", "f", index=0, id="a"), piece(A, index=0), piece(B, "f", index=1, id="b")],
    "arguments restated": [piece(A[:3], "f", index=0, id="a"), piece(A[3:], index=0), piece(A, "f", index=0, id="a"),
                           piece(B, "f", index=1, id="b")],
    "objects for arguments": [piece({"n": 1}, "f", index=0), piece({"n": 2}, "f", index=1)],
}  # fmt: skip


@pytest.mark.parametrize("style", TWO_CALLS)
async def test_streamed_calls_are_told_apart(server, style):
    reply = await complete(server.model("chat", deltas(*TWO_CALLS[style])), streamed=True)
    assert [(call.name, call.input) for call in reply.tool_calls] == [("f", {"n": 1}), ("f", {"n": 2})]


async def test_a_name_or_a_character_may_come_in_halves(server):
    pieces = [{"content": "\ud83c"}, {"content": "\udf0d"}, piece("", "look", id="a"), piece(A, "_up")]
    reply = await complete(server.model("chat", deltas(*pieces)), streamed=True)
    assert (reply.text, [call.name for call in reply.tool_calls]) == ("🌍", ["look_up"])


async def test_a_server_may_ignore_the_request_to_stream(server, api):
    pieces = []
    reply = await complete(server.model(api, render(api, Say("Hi there"), False)), on_text=pieces.append)
    assert pieces == [reply.text] == ["Hi there"]


async def test_a_stream_may_be_mislabelled_and_lack_its_last_blank_line(server, api):
    body = render(api, Say("Hi"), True).body.rstrip()
    assert (await complete(server.model(api, Raw(body, content_type="text/plain")), streamed=True)).text == "Hi"


async def test_a_refusal_in_its_own_field_is_a_refusal(server):
    message = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    details = {"type": "refusal", "explanation": "No."}
    for model in (
        server.model("chat", Raw({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]})),
        server.model("responses", Raw({"status": "completed", "output": [message]})),
        server.model("anthropic", Raw({"content": [], "stop_reason": "refusal", "stop_details": details})),
    ):
        reply = await complete(model)
        assert (reply.finish_reason, reply.text) == ("refusal", "No.")


async def test_a_filtered_reply_may_have_no_message_at_all(server):
    reply = await complete(server.model("chat", Raw({"choices": [{"finish_reason": "content_filter: OTHER"}]})))
    assert reply.finish_reason == "refusal"


async def test_gemini_gets_its_signature_back_and_a_stand_in_for_other_models_calls(server):
    signed = {"google": {"thought_signature": "SIGNED"}}
    model = server.model("chat", deltas(piece("{}", "ping", id="a", extra_content=signed)), Say("Done"), name="gemini")
    await run(Brick("desk", model=model, tools=[ping]), streamed=True)
    assert server.last["messages"][1]["tool_calls"][0]["extra_content"] == signed

    server.script.append(Say("Done"))
    await complete(model, [HELLO, Message(role="assistant", tool_calls=(ToolCall(name="ping", input={}, id="a"),))])
    assert "skip_thought_signature_validator" in json.dumps(server.last["messages"][1]["tool_calls"][0])


async def test_deepseek_gets_its_field_with_every_call(server):
    model = server.model("chat", Say(calls=[("a", "ping", "{}")]), Say("Done"), name="deepseek")
    await Brick("desk", model=model, tools=[ping]).run("Hello")
    assert server.last["messages"][1]["reasoning_content"] == ""


async def test_openrouters_reasoning_details_go_back_whole(server):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "X"}
    pieces = [text | {"text": "Let ", "signature": ""}, text | {"text": "me"}, text | {"signature": "S"}, sealed]
    first = deltas(*({"reasoning": "x", "reasoning_details": [each]} for each in pieces), piece("{}", "ping", id="a"))
    await run(Brick("desk", model=server.model("chat", first, Say("Done")), tools=[ping]), streamed=True)
    assert server.last["messages"][1]["reasoning_details"] == [text | {"text": "Let me", "signature": "S"}, sealed]


def said(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": phase, "role": "assistant", "phase": phase, "content": content}


async def follow_up(server, model, reply, first=HELLO, **fields):
    """The request that comes after `reply`."""
    state = reply.state and ProviderState(model=str(model), data=reply.state)
    server.script.append(Say("Done"))
    await complete(model, [first, Message(role="assistant", text=reply.text, state=state), HELLO], **fields)
    return server.last


async def test_commentary_is_not_the_answer_and_goes_back_with_its_phase(server):
    output = [said("Looking.", "commentary"), said("42", "final_answer")]
    model = server.model("responses", Raw({"status": "completed", "output": output}))
    reply = await complete(model)
    assert reply.text == "42"
    assert (await follow_up(server, model, reply))["input"][1:3] == output


async def test_reasoning_that_the_server_could_not_find_again_is_left_out(server):
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, said("42", "final_answer")]
    model = server.model("responses", Raw({"status": "completed", "output": output}))
    sent = await follow_up(server, model, await complete(model))
    assert sent["input"][1:-1] == [{"type": "message", "role": "assistant", "content": "42", "phase": "final_answer"}]


async def test_a_response_that_reaches_its_cap_is_cut_off_whatever_its_status(server):
    model = server.model("responses", Say("Once upon", tokens=(10, 16)))
    assert (await complete(model, settings={"max_output_tokens": 16})).finish_reason == "length"


@pytest.mark.parametrize(
    ("change", "kept"),
    [({}, True), ({"instructions": "New"}, False), ({"first": Message(role="user", text="Trimmed")}, False)],
)
async def test_thinking_is_left_out_once_what_came_before_it_has_changed(server, change, kept):
    model = server.model("anthropic", Say("Hi", thought="SIGNED"))
    sent = await follow_up(server, model, await complete(model), **change)
    assert [block["type"] for block in sent["messages"][1]["content"]] == ["thinking"] * kept + ["text"]


async def test_every_steps_thinking_goes_back_in_a_long_tool_loop(server):
    steps = [Say(calls=[("a", "ping", "{}")], thought=f"SIGNED{step}") for step in range(4)]
    await Brick("desk", model=server.model("anthropic", *steps, Say("Done")), tools=[ping]).run("Hello")
    assert json.dumps(server.last).count("SIGNED") == 4


async def test_arguments_that_anthropic_closed_at_the_cap_are_not_taken_as_whole(server):
    calls = [("a", "write", '{"path": "a", "text": "x"}'), ("b", "write", '{"path": "b"}')]
    reply = await complete(server.model("anthropic", Say(calls=calls, finish="length")))
    assert [call.malformed for call in reply.tool_calls] == [None, '{"path":"b"}']
