"""Our requests against the request types of the vendors' SDKs, and the schemas that we ask them to enforce."""

import json
import types
from collections import abc
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

import pytest
from pydantic import BaseModel, Field
from typing_extensions import get_type_hints, is_typeddict

from bricks import Brick, File
from tests.support.model_server import Say
from tests.support.provider_calls import run

FILES = [File(b"\x89PNG\r\n\x1a\n picture"), File(b"%PDF-1.7 pages")]


class Line(BaseModel):
    count: int = Field(ge=1)
    due: date | None = None


class Order(BaseModel):
    kind: Literal["new", "old"]
    first: Line = Field(description="The main item.")
    rest: list[Line] = []


class Tree(BaseModel):
    children: list["Tree"]


ORDER = '{"kind": "new", "first": {"count": 1}}'


def request_type(api, streamed):
    if api == "anthropic":
        from anthropic.types import message_create_params as params
    elif api == "chat":
        from openai.types.chat import completion_create_params as params
    else:
        from openai.types.responses import response_create_params as params
    stem = {"anthropic": "Message", "chat": "Completion", "responses": "Response"}[api]
    return getattr(params, f"{stem}CreateParams{'' if streamed else 'Non'}Streaming")


@cache
def fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def is_required(hint):
    return get_origin(hint) is Required or (get_origin(hint) is Annotated and is_required(get_args(hint)[0]))


def fits(value, kind):
    """Stricter than pydantic, which lets unknown keys pass and does not look inside an `Iterable`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = fields_of(kind)
        if not isinstance(value, dict) or any(is_required(it) and name not in value for name, it in fields.items()):
            return False
        return all(name in fields and fits(each, fields[name]) for name, each in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return type(value) is kind


async def test_requests_fit_the_vendors_own_types(server, api, streamed):
    def scan(page: int = 1) -> list[File]:
        """Scan a page."""
        return FILES

    thought = None if api == "chat" else "SIGNED"  # OpenAI's own Chat API has no reasoning to send back
    first = Say("Scanning.", [("a", "scan", "{}"), ("b", "scan", '{"page": "x"}')], thought=thought)
    model = server.model(api, first, Say(calls=[(None, "scan", "{")]), Say("Not JSON"), Say(ORDER), name="openai")
    settings = {"max_output_tokens": 99, "reasoning_effort": "low", "parallel_tool_calls": False, "cache": True}
    if api != "anthropic":  # whose SDK is written for an API version without it
        settings["temperature"] = 0.5
    brick = Brick("desk", model=model, instructions="Be brief.", tools=[scan], output=Order, settings=settings)
    await run(brick, ["Read these.", *FILES], streamed=streamed)

    kind = request_type(api, streamed)
    for request in server.requests:
        assert [name for name, value in request.body.items() if not fits(value, fields_of(kind)[name])] == []
        assert fits(request.body, kind)
    history = "input" if api == "responses" else "messages"
    assert not fits(server.last | {history: [{"role": "user", "content": "Hi", "colour": "red"}]}, kind)
    assert server.last.keys() >= {
        "chat": {"max_completion_tokens", "reasoning_effort", "parallel_tool_calls", "response_format", "temperature"},
        "responses": {"max_output_tokens", "reasoning", "parallel_tool_calls", "text", "temperature", "store"},
        "anthropic": {"max_tokens", "thinking", "output_config", "tool_choice", "cache_control", "system"},
    }[api]  # fmt: skip


async def asked_for(server, api, output, answer, *, tools=(), **options):
    await Brick("desk", model=server.model(api, Say(answer), **options), output=output, tools=tools).run("Hello")
    return server.last


async def test_openai_gets_a_closed_schema_in_which_every_field_is_required(server):
    format = (await asked_for(server, "responses", Order, ORDER))["text"]["format"]
    schema, line = format["schema"], format["schema"]["$defs"]["Line"]
    assert format["strict"] is True
    assert (schema["required"], line["required"]) == (["kind", "first", "rest"], ["count", "due"])
    assert schema["additionalProperties"] is line["additionalProperties"] is False
    assert schema["properties"]["first"] == {"anyOf": [{"$ref": "#/$defs/Line"}], "description": "The main item."}
    assert line["properties"]["count"] == {"type": "integer", "minimum": 1}


async def test_anthropic_is_told_in_words_of_constraints_that_it_cannot_enforce(server):
    line = (await asked_for(server, "anthropic", Order, ORDER))["output_config"]["format"]["schema"]["$defs"]["Line"]
    assert line["properties"]["count"] == {"type": "integer", "description": '{"minimum":1}'}
    assert (line["required"], line["additionalProperties"]) == (["count"], False)


@pytest.mark.parametrize(
    ("output", "answer"), [(dict[str, int], '{"a": 1}'), (list[Any], "[1]"), (tuple[int, str], '[1, "a"]')]
)
async def test_a_schema_that_strictness_would_change_is_not_enforced(server, output, answer):
    assert (await asked_for(server, "chat", output, answer))["response_format"]["json_schema"]["strict"] is False
    sent = await asked_for(server, "anthropic", output, answer)
    assert "output_config" not in sent and "fits this schema" in sent["system"]


async def test_a_recursive_schema_is_enforced_only_where_it_can_be(server):
    assert (await asked_for(server, "responses", Tree, '{"children": []}'))["text"]["format"]["strict"] is True
    assert "children" in (await asked_for(server, "anthropic", Tree, '{"children": []}'))["system"]


async def test_a_schema_never_keeps_a_compatible_server_from_calling_tools(server):
    def ping() -> str:
        """Ping."""

    sent = await asked_for(server, "chat", Order, ORDER, tools=[ping], name="local")
    assert "response_format" not in sent and "The main item." in json.dumps(sent["messages"][0])


async def test_deepseek_is_asked_for_json_with_the_schema_in_words(server):
    sent = await asked_for(server, "chat", Order, ORDER, name="deepseek")
    assert sent["response_format"] == {"type": "json_object"} and "The main item." in json.dumps(sent["messages"][0])
