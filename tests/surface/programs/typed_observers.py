"""Observers and wrappers in a user's program, for mypy to read. It is never run."""

from typing import Unpack, assert_type

from bricks import Brick, ToolLike, tool
from bricks.coding import AgentEnv, run_agent
from runtime import AnyEvent, RunOptions, Runtime, ToolResult


@tool
def add(a: int, b: int) -> int:
    return a + b


def watch(event: AnyEvent) -> None:
    if event.type == "tool:result":
        assert_type(event, ToolResult)


tools: list[ToolLike] = [add, Brick("helper"), len]
brick = Brick("adder", tools=tools, on_run_event=watch)


async def ask(question: str, **options: Unpack[RunOptions]) -> str:
    return (await brick.run(question, **options)).output


async def stored_events_are_narrowed_too() -> None:
    assert_type(await Runtime(on_run_event=watch).events("one"), list[AnyEvent])


async def mistakes() -> None:
    await run_agent("go", AgentEnv(), runtim=None)  # type: ignore[call-arg]
