"""Errors by cause, what they cost, and what the loop does about them."""

import gzip
import itertools
import socket
import threading
import time
import traceback
from email.utils import formatdate

import anyio
import pytest

from bricks import Brick, Model
from bricks.providers import (
    AuthError,
    ContextOverflowError,
    OpenAIChat,
    ProviderError,
    QuotaError,
    RateLimitError,
    RefusalError,
    ServerError,
)
from runtime import RunFailed
from tests.support.model_server import Raw, Say, failure, render, sse, stream
from tests.support.provider_calls import complete, run

on_both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
NOW = {"retry-after": "0"}


async def error_of(model, **options):
    with pytest.raises(ProviderError) as caught:
        await complete(model, **options)
    return caught.value


def beginning(api):
    """A stream up to the first piece of its text."""
    body = render(api, Say("Half an answer"), True).body
    return body[: body.index(b"\n\n", body.index(b"Half")) + 2]


def events(body, then="end"):
    return Raw(body, then=then, content_type="text/event-stream")


@pytest.mark.parametrize(
    ("reply", "cause", "retryable"),
    [
        (failure(401, "Incorrect key"), AuthError, False),
        (Raw([{"error": {"code": 400, "message": "API key not valid."}}], 400), AuthError, False),
        (failure(429, "Check your plan", code="insufficient_quota"), QuotaError, False),
        (failure(402, "Pay"), QuotaError, False),
        (failure(400, "Your credit balance is too low"), QuotaError, False),
        (failure(429, "Stop", details={"error_code": "enforced_spend_limit_reached"}), QuotaError, False),
        (failure(429, "You exceeded your current quota", status="RESOURCE_EXHAUSTED"), RateLimitError, True),
        (failure(400, "Too much", code="context_length_exceeded"), ContextOverflowError, False),
        (failure(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflowError, False),
        (failure(400, "Too much", type="exceed_context_size_error"), ContextOverflowError, False),
        (failure(400, "The input token count (9) exceeds the maximum (8)"), ContextOverflowError, False),
        (Raw({"message": "This model's maximum context length is 8"}, 400), ContextOverflowError, False),
        (failure(413, "Too large"), ContextOverflowError, False),
        (failure(400, "Filtered", code="content_filter"), RefusalError, False),
        (failure(403, "Your input was flagged"), RefusalError, False),
        (failure(404, "No such model"), ProviderError, False),
        (failure(408, "Slow"), ServerError, True),
        (failure(529, "Overloaded"), ServerError, True),
        (failure(500, "Never", headers={"x-should-retry": "false"}), ServerError, False),
        (failure(400, "Again", headers={"x-should-retry": "true"}), ProviderError, True),
        (Raw(b"\xff\xfe", 503), ServerError, True),
        (Raw(b'{"error": {"mess', 429, then="cut"), RateLimitError, True),
    ],
)
async def test_a_refused_request_is_typed_by_cause_and_costs_nothing(server, reply, cause, retryable):
    error = await error_of(server.model("chat", reply))
    assert (type(error), error.retryable, error.status, error.billed) == (cause, retryable, reply.status, False)


async def test_an_error_has_the_model_the_address_and_the_servers_words(server, api, streamed):
    error = await error_of(server.model(api, failure(404, "No such\x1b[2J\nmodel"), name="acme"), streamed=streamed)
    assert str(error) == f"acme:m at {server.url} answered 404: No such [2J model"


@pytest.mark.parametrize(("status", "billed"), [(502, False), (504, True), (200, True)])
async def test_an_html_page_is_a_server_error_named_by_its_title(server, api, streamed, status, billed):
    page = Raw("<html><title>Gateway trouble</title>" + "<p>x</p>" * 9999, status, content_type="text/html")
    error = await error_of(server.model(api, page), streamed=streamed)
    assert (type(error), error.billed) == (ServerError, billed)
    assert str(error).endswith("an HTML page titled 'Gateway trouble'")


@pytest.mark.parametrize("body", ["", "{}", "[]", "null", '{"choices": []}', '{"status": "ok"}', "[" * 100_000])
async def test_a_success_that_holds_no_reply_is_billed_as_unknown(server, api, body):
    error = await error_of(server.model(api, Raw(body)))
    assert (type(error), error.billed, error.usage) == (ServerError, True, None)
    assert len(str(error)) < 1200


async def test_a_redirect_is_not_followed(server):
    error = await error_of(server.model("chat", Raw(b"", 307, {"location": f"{server.url}/chat/completions"}), Say()))
    assert "Redirects are not followed" in str(error)
    assert len(server.requests) == 1


@on_both_backends
async def test_an_unreachable_server_is_one_clear_error_and_costs_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(RunFailed, match=f"{url} cannot be reached") as caught:
            await Brick("desk", model=Model(OpenAIChat(url, retries=0), "m")).run("Hello")
    assert caught.value.result.usage.totals.cost == 0


@on_both_backends
@pytest.mark.parametrize("then", ["end", "cut"])
async def test_a_stream_that_stops_short_has_an_unknown_cost(server, api, then):
    with pytest.raises(RunFailed) as caught:
        await run(Brick("desk", model=server.model(api, events(beginning(api), then))), streamed=True)
    assert isinstance(caught.value.__cause__, ServerError)
    totals = caught.value.result.usage.totals
    assert (totals.unknown_calls, totals.total_tokens) == (1, 0)


@on_both_backends
async def test_an_error_in_mid_stream_carries_the_servers_words(server, api):
    overloaded = sse([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}])
    error = await error_of(server.model(api, events(beginning(api) + overloaded)), streamed=True)
    assert (type(error), error.billed, error.usage) == (ServerError, True, None)
    assert "Overloaded" in str(error)


@on_both_backends
async def test_a_damaged_event_ends_the_call_without_waiting_for_the_rest(server, api):
    error = await error_of(server.model(api, events(beginning(api) + b"data: {oops\n\n", "stall")), streamed=True)
    assert "{oops" in str(error)


async def test_an_overflow_reported_in_a_stream_costs_what_a_plain_one_does(server):
    problem = {"code": "context_length_exceeded", "message": "Too much"}
    failed = {"type": "response.failed", "response": {"error": problem, "output": [], "usage": None}}
    error = await error_of(server.model("responses", stream({"type": "error", **problem}, failed)), streamed=True)
    assert (type(error), error.billed) == (ContextOverflowError, False)


async def test_a_failed_call_keeps_the_usage_that_it_reported(server):
    problem = {"code": "server_error", "message": "Oops"}
    response = {"error": problem, "usage": {"input_tokens": 7, "output_tokens": 3}}
    failed = {"type": "response.failed", "response": response}
    choice = {"delta": {}, "finish_reason": "error"}
    chunk = {"error": problem, "choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    for model in (
        server.model("responses", stream({"type": "error", **problem}, failed)),
        server.model("chat", stream(chunk, "[DONE]")),
        server.model("chat", Say("Half", finish="insufficient_system_resource", tokens=(7, 3))),
        server.model("responses", Say("Half", finish="reasoning_deadline_exceeded", tokens=(7, 3))),
        server.model("anthropic", Say(calls=[("a", "f", "{}")], finish="schema_enforcement_failed", tokens=(7, 3))),
        server.model("anthropic", Say("Half", finish="model_context_window_exceeded", tokens=(7, 3))),
    ):
        error = await error_of(model, streamed=True)
        assert (error.billed, error.usage.input_tokens, error.usage.output_tokens) == (True, 7, 3)


@on_both_backends
async def test_a_time_out_may_have_been_charged(server):
    model = server.model("chat", Raw(status=None, then="stall"), timeout=2)
    with pytest.raises(RunFailed, match="timed out after 2 seconds") as caught:
        await Brick("desk", model=model).run("Hello")
    assert caught.value.result.usage.totals.unknown_calls == 1


async def test_keep_alives_do_not_put_off_the_time_out(server):
    def pings():
        while not server.closing.wait(0.02):
            yield b': wait\n\ndata: {"type": "ping"}\n\n'

    assert "timed out" in str(await error_of(server.model("anthropic", events(pings()), timeout=2), streamed=True))


async def test_a_finished_stream_counts_even_if_the_server_never_hangs_up(server):
    reply = await complete(server.model("chat", events(render("chat", Say("Hi"), True).body, "stall")), streamed=True)
    assert (reply.text, reply.usage.output_tokens) == ("Hi", 5)


@on_both_backends
async def test_cancelling_in_mid_stream_is_recorded_as_unknown(server):
    brick = Brick("desk", model=server.model("chat", events(beginning("chat"), "stall")))
    with anyio.CancelScope() as scope:
        async with brick.stream("Hello") as running:
            async for event in running:
                if event.type == "model:delta":
                    scope.cancel()
    assert brick.usage.totals.unknown_calls == 1


@on_both_backends
@pytest.mark.parametrize("packed", [False, True])
async def test_an_oversized_reply_is_refused(server, packed):
    reply = Raw(itertools.repeat(b" " * 2**20))
    if packed:
        reply = Raw(gzip.compress(b" " * 40 * 2**20, 1), headers={"content-encoding": "gzip"})
    error = await error_of(server.model("chat", reply))
    assert "over 32 MiB" in str(error)
    assert error.billed and not error.retryable


async def test_an_endless_stream_is_refused(server):
    error = await error_of(server.model("chat", events(itertools.repeat(b"x" * 2**20))), streamed=True)
    assert "over 128 MiB" in str(error)


async def test_a_flood_of_tool_calls_is_refused_and_billed(server):
    error = await error_of(server.model("chat", Say(calls=[("a", "f", "{}")] * 1025)))
    assert "more than 1,024 tool calls" in str(error)
    assert error.usage.input_tokens == 10


@pytest.mark.parametrize("status", [401, 200])
async def test_secrets_stay_out_of_errors_even_when_the_server_echoes_them(server, api, streamed, status):
    secrets = ["sk-live/0123456789", "hunter2-hunter2", "query-secret"]
    url = server.url.replace("//", f"//ann:{secrets[1]}@") + f"?api-version=1&key={secrets[2]}"

    def echo(body):
        return failure(status, f"{secrets} {server.requests[-1].headers} {server.requests[-1].path}")

    model = server.model(api, echo, base_url=url, api_key=secrets[0])
    with pytest.raises(RunFailed, match="redacted") as caught:
        await run(Brick("desk", model=model), streamed=streamed)
    shown = f"{traceback.format_exception(caught.value)} {caught.value.result.events} {model!r}"
    assert not [secret for secret in [*secrets, "YW5uOmh1bnRlcjIt"] if secret in shown]


# Retries, fallback and concurrency


@on_both_backends
async def test_each_attempt_is_journaled_and_billed_by_itself(server, api):
    script = [failure(429, "Wait", headers=NOW), failure(503, "Busy", headers=NOW), Say("Hi")]
    result = await Brick("desk", model=server.model(api, *script, retries=2)).run("Hello")
    assert [event.billed for event in result.events if event.type == "model:error"] == [False, False]
    assert (result.output, result.usage.totals.calls) == ("Hi", 1)


async def test_a_dropped_connection_is_retried_and_leaves_the_cost_unknown(server):
    result = await Brick("desk", model=server.model("chat", Raw(status=None, then="cut"), Say("Hi"), retries=1)).run("")
    assert result.output == "Hi"
    assert [event.billed for event in result.events if event.type == "model:error"] == [True]
    assert (result.usage.totals.calls, result.usage.totals.cost) == (2, None)


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [
        (failure(500, "Down", headers=NOW), 3),
        (failure(429, "Pay", code="insufficient_quota", headers=NOW), 1),
        (failure(429, "Tomorrow", headers={"retry-after": "86400"}), 1),
    ],
)
async def test_two_retries_are_made_if_they_can_help(server, reply, attempts):
    server.script += [reply] * 4
    with pytest.raises(RunFailed):
        await Brick("desk", model=Model(OpenAIChat(server.url), "m")).run("Hello")
    assert len(server.requests) == attempts


async def test_a_retry_waits_as_long_as_the_server_asks(server):
    model = server.model("chat", failure(429, "Wait", headers={"retry-after-ms": "700"}), Say("Hi"), retries=1)
    result = await Brick("desk", model=model).run("Hello")
    first, second = (event.at for event in result.events if event.type == "model:start")
    assert (second - first).total_seconds() >= 0.69


async def test_retry_after_may_be_seconds_a_date_or_nonsense(server):
    async def wait_for(value):
        return (await error_of(server.model("chat", failure(429, "Wait", headers={"retry-after": value})))).retry_after

    assert [await wait_for(it) for it in ("1.5", formatdate(0), "soon", "-1", "nan")] == [1.5, 0, None, None, None]
    assert 3000 < await wait_for(formatdate(time.time() + 3600, usegmt=True)) <= 3600


async def test_a_list_of_models_is_tried_in_order(server, streamed):
    models = [
        server.model("responses", failure(401, "Bad key"), id="first"),
        server.model("anthropic", Say("No.", finish="refusal"), id="second"),
        server.model("chat", Say("Hi"), id="third"),
    ]
    result = await run(Brick("desk", model=models), streamed=streamed)
    assert (result.output, list(result.usage.by_model)) == ("Hi", ["anthropic:second", "openai:third"])


@on_both_backends
async def test_max_concurrency_is_reached_and_never_passed(server):
    together, in_flight, counts = threading.Barrier(3), [], []

    def answer(body):
        in_flight.append(body)
        together.wait(60)
        counts.append(len(in_flight))
        together.wait(60)
        in_flight.pop()
        return Say("Hi")

    brick = Brick("desk", model=server.model("chat", *[answer] * 12, max_concurrency=3))
    async with anyio.create_task_group() as runs:
        for _ in range(12):
            runs.start_soon(brick.run, "Hello")
    assert counts == [3] * 12
    assert len({each.connection for each in server.requests}) >= 3
