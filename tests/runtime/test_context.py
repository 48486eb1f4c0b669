"""How users' functions are given the Context, wherever they put it."""

import pytest

from bricks import tool
from bricks.testing import call
from runtime import Context, Untrusted
from structures import sequence
from tests.support.scripts import calling, echo, scripted


def first(ctx: Context, text: str) -> str:
    return f"{ctx.run_id} {text}"


def by_keyword(*, text: str, ctx: Context) -> str:
    return f"{ctx.run_id} {text}"


def by_position(text: str, ctx: Context, /) -> str:
    return f"{ctx.run_id} {text}"


@pytest.mark.parametrize("node", [first, by_keyword, by_position])
async def test_a_node_takes_it_in_any_place(node):
    assert (await sequence("team", node).run("go", run_id="r")).output == "r go"


async def test_a_prompt_takes_it_second_under_any_name():
    brick = echo("b", prompt=lambda text, context: f"{context.path}: {text}")
    assert (await brick.run("go")).output == "b(b: go)"


@pytest.mark.parametrize("instructions", [lambda: "b", lambda ctx, /: ctx.path], ids=["without", "by position"])
async def test_instructions_take_it_or_not(instructions):
    brick = scripted("b", lambda request: request.instructions, instructions=instructions)
    assert (await brick.run("go")).output == "b"


async def test_a_gate_takes_it_before_the_arguments():
    @tool(needs_approval=lambda ctx, arguments: arguments["amount"] > ctx.deps)
    def pay(amount: int) -> str:
        return "paid"

    brick = calling("b", call("pay", amount=5), tools=[pay])
    assert [(await brick.run("go", deps=limit)).status for limit in (4, 5)] == ["paused", "done"]


async def test_a_prompt_that_is_untrusted_marks_its_brick():
    result = await echo("b", prompt=lambda text: Untrusted(text)).run("go")
    assert (result.output, result.events[-1].trust) == ("b(go)", "untrusted")


async def test_outputs_is_a_mapping_of_the_siblings_that_have_run():
    def look(text: str, ctx: Context) -> list:
        return [len(ctx.outputs), dict(ctx.outputs), "missing" in ctx.outputs]

    assert (await sequence("team", echo("a"), look).run("go")).output == [1, {"a": "a(go)"}, False]
