from decimal import Decimal

import pytest

from bricks import Brick
from bricks.providers import ModelReply, RateLimitError
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, Price, RunFailed, RunStopped, Runtime, Usage
from tests.support.recorded_team import Ticket


def double(n: int) -> int:
    return n * 2


async def test_a_list_is_used_in_order_and_keeps_its_requests():
    model = ScriptedProvider([[call("double", n=1), call("double", n=2)], call("double", n=3), "done"])
    result = await Brick("a", model=model, tools=[double]).run("go")
    assert result.output == "done"
    assert [len(request.messages) for request in model.requests] == [1, 4, 6]
    assert [m.text for m in model.requests[-1].messages if m.role == "tool"] == ["2", "4", "6"]


async def test_a_script_may_be_a_sync_or_async_function():
    async def shout(request):
        return request.messages[-1].text.upper()

    assert (await Brick("a", model=ScriptedProvider(shout)).run("hi")).output == "HI"
    assert (await Brick("a", model=ScriptedProvider(lambda request: request.path)).run("hi")).output == "a"


async def test_a_pydantic_value_is_sent_as_json():
    ticket = Ticket(kind="billing", order=7)
    assert (await Brick("a", model=ScriptedProvider([ticket]), output=Ticket).run("hi")).output == ticket


@pytest.mark.parametrize("error", [RateLimitError("slow down"), TimeoutError])
async def test_an_exception_is_raised(error):
    with pytest.raises(RunFailed) as failure:
        await Brick("a", model=ScriptedProvider([error])).run("hi")
    assert failure.value.__cause__ is error or type(failure.value.__cause__) is error


async def test_an_exhausted_script_ends_the_whole_run():
    child = Brick("child", model=ScriptedProvider([]))
    with pytest.raises(RunFailed, match="script of a/child is exhausted"):
        await Brick("a", model=ScriptedProvider([call("child", input="x"), "never"]), tools=[child]).run("hi")


async def test_it_is_free_unless_priced():
    brick = Brick("a", model=ScriptedProvider(lambda _: "ok", usage=(1000, 100), name="acme"))
    totals = (await brick.run("hi")).usage.totals
    assert (totals.input_tokens, totals.output_tokens, totals.cost) == (1000, 100, 0)
    runtime = Runtime(price_table={"acme:*": Price(input=1, output=10)})
    assert (await brick.run("hi", runtime=runtime)).usage.totals.cost == Decimal("0.002")


async def test_no_usage_means_an_unknown_cost():
    assert (await Brick("a", model=ScriptedProvider(["ok"], usage=None)).run("hi")).usage.totals.cost is None


async def test_a_whole_reply_is_given_as_it_is():
    reply = ModelReply(text="ok", usage=Usage(input_tokens=3), cost=Decimal("0.5"))
    assert (await Brick("a", model=ScriptedProvider([reply])).run("hi")).usage.totals.cost == Decimal("0.5")


async def test_a_reply_is_cut_off_at_the_output_cap():
    brick = Brick("a", model=ScriptedProvider(["abcdefgh"], usage=(1, 8)), settings={"max_output_tokens": 4})
    with pytest.raises(RunStopped, match="cut off") as stop:
        await brick.run("hi")
    assert stop.value.result.usage.totals.output_tokens == 4


async def test_a_stream_gets_the_text_word_by_word():
    async with Brick("a", model=ScriptedProvider([" one two\n"])).stream("hi") as run:
        assert [event.text async for event in run if event.type == "model:delta"] == [" ", "one ", "two\n"]


@pytest.mark.parametrize("script", ["Hello", 3, None])
def test_what_is_no_script_is_refused(script):
    with pytest.raises(ConfigError, match="list of replies or a function"):
        ScriptedProvider(script)
