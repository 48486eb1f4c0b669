"""Options that cannot take effect where they are given say so."""

from uuid import uuid4

import pytest

from bricks import Brick, Intelligence
from bricks.testing import ScriptedProvider
from runtime import Budget, ConfigError, InMemoryCheckpointer, Runtime
from structures import sequence
from tests.support.scripts import echo


@pytest.fixture
def name():
    """Each warning is given once in a process."""
    return uuid4().hex


@pytest.mark.parametrize("options", [{"tags": {"tenant": "acme"}}, {"runtime": Runtime()}], ids=["tags", "runtime"])
async def test_a_child_keeps_the_runtime_and_tags_of_its_run(caplog, name, options):
    async def twice(text):
        for _ in range(2):
            await echo(name).run(text, **options)

    await sequence("team", twice).run("go")
    assert [f"{name} joins the run" in message for message in caplog.messages] == [True]


async def test_a_child_may_name_the_runtime_of_its_run(caplog, name):
    async def once(text):
        await echo(name).run(text, runtime=runtime)

    await sequence("team", once).run("go", runtime=(runtime := Runtime()))
    assert caplog.messages == []


async def test_a_checkpointer_that_saves_nothing_is_pointed_out(caplog, name):
    intelligence = Intelligence(ScriptedProvider(lambda request: "ok"), "m", checkpointer=InMemoryCheckpointer())
    brick = Brick(name, intelligence=intelligence)
    await brick.run("go")
    assert caplog.messages == []
    await sequence("team", brick).run("go")
    assert [f"The checkpointer of team/{name} saves nothing" in message for message in caplog.messages] == [True]


def test_a_script_that_is_a_function_has_no_requests_to_show():
    with pytest.raises(ConfigError, match="keeps no requests"):
        _ = ScriptedProvider(lambda request: "ok").requests


def test_a_budget_asks_for_the_name_of_its_limit():
    with pytest.raises(ConfigError, match="cost=, tokens="):
        Budget(5)
