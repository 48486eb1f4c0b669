from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from bricks import Brick, File, InvalidOutput, Model, run_agent_loop
from bricks.providers import ContextOverflowError, ModelReply, RateLimitError, RefusalError, ServerError
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, Context, InvalidValue, LimitReached, RunFailed, RunStopped, Runtime, ToolCall, Usage
from tests.support.scripts import calling, echo, of_type, scripted, tool_texts

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


class Ticket(BaseModel):
    kind: Literal["billing", "other"]
    urgency: int = Field(ge=1, le=3)


class Tree(BaseModel):
    children: list["Tree"] = []


class Colour(Enum):
    RED = "red"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def test_a_brick_runs_tools_until_its_model_answers():
    provider = ScriptedProvider([call("add", a=1, b=2), "It is 3."])
    result = await Brick("sums", model=provider, instructions="Be exact.", tools=[add]).run("1 + 2?")

    assert (result.status, result.output, result.stop_reason) == ("done", "It is 3.", None)
    assert [(m.role, m.text) for m in result.messages] == [
        ("user", "1 + 2?"),
        ("assistant", ""),
        ("tool", "3"),
        ("assistant", "It is 3."),
    ]
    assert [len(request.messages) for request in provider.requests] == [1, 3]
    assert provider.requests[0].instructions == "Be exact."
    assert [event.type for event in result.events] == [
        "run:start",
        "message:added",
        "model:start",
        "model:finish",
        "tool:call",
        "tool:result",
        "model:start",
        "model:finish",
        "run:finish",
    ]
    assert [event.seq for event in result.events] == list(range(1, 10))
    assert result.events[-1].steps == 2


async def test_text_stays_text_and_other_input_becomes_json():
    assert (await echo("e").run({"a": [1, "é"]})).output == 'e({"a":[1,"é"]})'
    assert (await echo("e").run(Ticket(kind="other", urgency=1))).output == 'e({"kind":"other","urgency":1})'


@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [
        (Ticket, Ticket(kind="billing", urgency=2), Ticket(kind="billing", urgency=2)),
        (Ticket, 'Here:\n```json\n{"kind": "other", "urgency": 1}\n```', Ticket(kind="other", urgency=1)),
        (Tree, '{"children": [{}]}', Tree(children=[Tree()])),
        (list[str], '{"value": ["a"]}', ["a"]),
        (list[str], '["a"]', ["a"]),
        (list[Ticket], '{"value": [{"kind": "other", "urgency": 1}]}', [Ticket(kind="other", urgency=1)]),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        (Literal["yes", "no"], " yes\n", "yes"),
        (Colour, '{"value": "red"}', Colour.RED),
        (int | None, '{"value": null}', None),
    ],
)
async def test_output_comes_back_as_its_declared_type(output, reply, expected):
    provider = ScriptedProvider([reply])
    assert (await Brick("b", model=provider, output=output).run("go")).output == expected
    assert provider.requests[0].output.json_schema["type"] == "object"


async def test_invalid_output_goes_back_to_the_model_for_repair():
    brick = scripted(
        "b", "no idea", '{"kind": "other", "urgency": 9}', '{"kind": "other", "urgency": 3}', output=Ticket
    )
    result = await brick.run("go")
    assert result.output.urgency == 3
    assert "not JSON" in result.messages[2].text
    assert "urgency: Input should be less than or equal to 3" in result.messages[4].text
    assert result.usage.totals.calls == 3


async def test_repairs_are_bounded():
    with pytest.raises(RunFailed, match="does not fit Ticket") as caught:
        await scripted("b", lambda request: "never", output=Ticket).run("go")
    assert isinstance(caught.value.__cause__, InvalidOutput)
    assert caught.value.result.usage.totals.calls == 4


async def test_a_step_limit_stops_the_run_which_resumes_with_a_higher_one():
    def reply(request):
        return call("add", a=1, b=1) if len(request.messages) < 9 else "finished"

    with pytest.raises(RunStopped, match="max_steps") as caught:
        await scripted("b", reply, tools=[add], max_steps=2).run("go")
    stopped = caught.value.result
    assert isinstance(caught.value.__cause__, LimitReached)
    assert (stopped.status, stopped.usage.totals.calls, stopped.messages[-1].role) == ("stopped", 2, "tool")

    result = await scripted("b", reply, tools=[add], max_steps=5).resume(stopped)
    assert (result.output, result.usage.totals.calls) == ("finished", 5)


async def test_a_truncated_answer_is_billed_and_never_passed_off_as_finished():
    cut = ModelReply(text="The ans", finish_reason="length", usage=Usage(input_tokens=7, output_tokens=3))
    brick = scripted("b", cut, "The answer.")
    with pytest.raises(RunStopped, match="max_output_tokens") as caught:
        await brick.run("go")
    assert caught.value.result.usage.totals.total_tokens == 10

    result = await brick.resume(caught.value.result)
    assert [message.text for message in result.messages] == ["go", "The answer."]


async def test_a_call_cut_off_before_its_arguments_is_not_run_without_them():
    ran = []

    def delete(where: str = "everywhere") -> None:
        ran.append(where)

    cut = ModelReply(tool_calls=(ToolCall(name="delete", input={}),), finish_reason="length")
    result = await scripted("b", cut, "ok", tools=[delete]).run("go")
    assert not ran
    assert "cut off" in tool_texts(result)[0]


async def test_a_refusal_fails_the_run():
    with pytest.raises(RunFailed, match="I will not") as caught:
        await scripted("b", ModelReply(text="I will not.", finish_reason="refusal")).run("go")
    assert isinstance(caught.value.__cause__, RefusalError)


async def test_each_retry_and_fallback_has_its_own_line_on_the_bill():
    first = ScriptedProvider([RateLimitError("slow down", retry_after=0), ServerError("cut", billed=True)], name="one")
    first.retries = 1
    second = ScriptedProvider(["fine"], name="two")
    result = await Brick("b", model=[Model(first, "m"), Model(second, "m")]).run("go")

    assert result.output == "fine"
    assert [(e.model, e.billed) for e in of_type(result, "model:error")] == [("one:m", False), ("one:m", True)]
    assert {name: (row.calls, row.cost) for name, row in result.usage.by_model.items()} == {
        "one:m": (1, None),
        "two:m": (1, 0),
    }


async def test_model_and_instructions_can_depend_on_the_context():
    providers = {tenant: ScriptedProvider(lambda request, t=tenant: f"{t}: {request.instructions}") for tenant in "ab"}

    async def instructions(context: Context[str]):
        return f"serve {context.deps}"

    brick = Brick("b", model=lambda ctx: providers[ctx.deps], instructions=instructions)
    assert [(await brick.run("go", deps=tenant)).output for tenant in "ab"] == ["a: serve a", "b: serve b"]


async def test_a_long_tool_result_is_cut_for_the_model_and_kept_in_the_journal():
    def dump() -> str:
        return "x" * 300_000

    provider = ScriptedProvider([call("dump"), "ok"])
    result = await Brick("b", model=provider, tools=[dump]).run("go")
    sent = provider.requests[1].messages[-1].text
    assert len(sent) < 101_000
    assert "truncated: 200,000 more characters" in sent
    assert len(of_type(result, "tool:result")[0].output) == 300_000


def limited_to(size, reply):
    """A model that refuses requests over `size`, and any in which a call lacks its result."""

    def answer(request):
        calls = [each.id for message in request.messages for each in message.tool_calls]
        assert calls == [message.tool_call_id for message in request.messages if message.role == "tool"]
        if sum(len(message.text) for message in request.messages) > size:
            raise ContextOverflowError("too long")
        return reply(request)

    return answer


async def test_overflow_shrinks_the_largest_result_first():
    def read(size: int) -> str:
        return "x" * size

    def reply(request):
        sizes = [len(message.text) for message in request.messages if message.role == "tool"]
        return call("read", size=[900, 1_000_000][len(sizes)]) if len(sizes) < 2 else str(sizes[0])

    result = await scripted("b", limited_to(20_000, reply), tools=[read]).run("task")
    assert result.output == "900"
    assert [event.dropped_turns for event in of_type(result, "context:trimmed")] == [0, 0, 0]
    assert (result.usage.totals.calls, result.usage.totals.unknown_calls) == (3, 0)


async def test_overflow_then_drops_the_oldest_turns_and_keeps_the_task():
    def read(page: int) -> str:
        return str(page).ljust(500)

    def reply(request):
        assert request.messages[0].text == "task"
        page = int(request.messages[-1].text) + 1 if len(request.messages) > 1 else 0
        return call("read", page=page) if page < 12 else "read them all"

    result = await scripted("b", limited_to(2_200, reply), tools=[read]).run("task")
    assert result.output == "read them all"
    assert len(tool_texts(result)) == 12
    assert of_type(result, "context:trimmed")[-1].dropped_turns >= 8


async def test_overflow_keeps_the_last_of_several_opening_messages():
    provider = ScriptedProvider(
        limited_to(1100, lambda request: call("x" * 600) if next(turns) < 3 else request.messages[2].text)
    )
    turns, messages = iter(range(9)), ["hello", {"role": "assistant", "content": "hi"}, "the task"]
    result = await run_agent_loop(provider=provider, model="m", messages=[*messages[:2], "x" * 800, *messages[1:]])
    assert result.output == "the task"


async def test_a_fallback_model_is_not_sent_less_because_the_first_overflowed():
    def read() -> str:
        return "x" * 50_000

    small = ScriptedProvider(limited_to(100, lambda request: call("read")))
    large = ScriptedProvider(lambda request: str(len(request.messages[-1].text)))
    assert (await Brick("b", model=[small, large], tools=[read]).run("go")).output == "50000"


async def test_a_task_that_cannot_fit_fails_with_the_overflow():
    with pytest.raises(RunFailed) as caught:
        await scripted("b", limited_to(10, lambda request: "ok")).run("x" * 5000)
    assert isinstance(caught.value.__cause__, ContextOverflowError)


async def test_files_reach_the_model_from_inputs_and_tool_results_and_are_stored_once(tmp_path):
    (tmp_path / "scan.png").write_bytes(PNG * 30)

    def look() -> list:
        return ["The scan:", File(tmp_path / "scan.png")]

    provider = ScriptedProvider([call("look"), "ok"])
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        brick = Brick("b", model=provider, tools=[look])
        result = await brick.run({"question": "What?", "image": File(PNG * 30)}, runtime=runtime)
        assert (await brick.resume(result.run_id, runtime=runtime)).messages == result.messages

    asked, _, seen = provider.requests[1].messages
    assert asked.text == '{"question":"What?","image":"[file 1: image/png]"}'
    assert seen.text == "The scan:\n[file 1: scan.png]"
    assert asked.files[0].data == seen.files[0].data == PNG * 30
    assert (tmp_path / "runs.db").stat().st_size < 2 * len(asked.files[0].base64)


async def test_a_model_cannot_name_a_path_for_a_file_argument(tmp_path):
    (tmp_path / "private.png").write_bytes(PNG)

    def show(file: File) -> int:
        return len(file.data)

    result = await calling("b", call("show", file={"data": str(tmp_path / "private.png")}), tools=[show]).run("go")
    assert of_type(result, "tool:error")[0].reason == "invalid"


@pytest.mark.parametrize(
    ("source", "message"), [("missing.png", "cannot be read"), (b"plain text", "no known type"), (b"", "0 bytes")]
)
def test_a_file_that_is_no_image_or_pdf_is_refused(source, message):
    with pytest.raises(InvalidValue, match=message):
        File(source)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Brick("a/b"), "no '/'"),
        (lambda: Brick(""), "cannot be a name"),
        (lambda: Brick("b", tools=[add, add]), "two tools named 'add'"),
        (lambda: Brick("b", tools=add), "as a list"),
        (lambda: Brick("b", tools=["add"]), "must be a function"),
        (lambda: Brick("b", max_steps=0), "max_steps"),
        (lambda: Brick("b", settings={"max_tokens": 1}), "max_output_tokens"),
        (lambda: Brick("b", model=42), "is no model"),
        (lambda: Brick("b", output=Context), "cannot be stored as JSON"),
        (lambda: Brick("b", budget=0.5), "must be a Budget"),
        (lambda: Brick("b").run_sync("go"), "BRICKS_MODEL"),
        (lambda: Brick("b", model="gpt").run_sync("go"), "provider:model"),
        (lambda: Brick("b", model="nowhere:gpt").run_sync("go"), "nowhere"),
        (lambda: echo("b").run_sync("go", tags={"n": 1}), "must be a string"),
        (lambda: echo("b").run_sync("go", runtime="runs.db"), "must be a Runtime"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused_with_the_remedy(declare, message):
    with pytest.raises(ConfigError, match=message):
        declare()


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="'runid'"):
        echo("b").run_sync("go", runid="x")
