import anyio
import pytest

from bricks import Brick
from bricks.testing import ScriptedProvider, call, override
from runtime import ConfigError, RunFailed
from structures import parallel, sequence


def says(text):
    return ScriptedProvider(lambda _: text)


def live(name, **options):
    return Brick(name, model="openai:gpt-6-luna", **options)


async def test_the_most_specific_pattern_wins_and_no_key_is_needed():
    team = parallel("team", live("billing"), live("bills"), live("other"), sequence("inner", live("deep")))
    models = {"*": says("any"), "team/bill*": says("glob"), "team/billing*": says("long"), "*/deep": says("deep")}
    with override(models | {"team/billing": says("exact")}):
        result = await team.run("hi")
    assert result.output == {"billing": "exact", "bills": "glob", "other": "any", "inner": "deep"}


async def test_only_the_star_is_special():
    with override({"a[1]?": says("literal"), "*": says("any")}):
        assert [(await live(name).run("hi")).output for name in ("a[1]?", "a1x")] == ["literal", "any"]


@pytest.mark.parametrize("model", ["openai:gpt-6-luna", None, lambda ctx: "openai:gpt-6-luna"])
async def test_an_unmatched_brick_raises_before_any_call(model):
    first = ScriptedProvider(["never"])
    with override({"team/first": first}), pytest.raises(ConfigError, match="no model for team/second"):
        await sequence("team", live("first"), Brick("second", model=model)).run("hi")
    assert first.requests == []


async def test_an_unmatched_brick_that_a_tool_starts_ends_the_run():
    async def delegate() -> str:
        return (await live("hidden").run("hi")).output

    with override({"a": ScriptedProvider([call("delegate"), "never"])}), pytest.raises(RunFailed, match="a/hidden"):
        await live("a", tools=[delegate]).run("hi")


async def test_a_function_that_chooses_the_model_is_not_called():
    with override({"*": says("swapped")}):
        assert (await Brick("a", model=lambda ctx: ctx.deps.tenant_model).run("hi")).output == "swapped"


async def test_concurrent_overrides_do_not_meet():
    brick, outputs, entered = live("a"), {}, {"x": anyio.Event(), "y": anyio.Event()}

    async def run_as(own, other):
        with override({"*": says(own)}):
            entered[own].set()
            await entered[other].wait()
            outputs[own] = (await brick.run("hi")).output

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_as, "x", "y")
        tasks.start_soon(run_as, "y", "x")
    assert outputs == {"x": "x", "y": "y"}


def test_it_holds_through_run_sync_and_sync_tools_and_ends_with_its_block():
    def delegate() -> str:
        return live("child").run_sync("hi").output

    brick = Brick("a", model=says("declared"), tools=[delegate])
    with override({"a": ScriptedProvider([call("delegate"), "swapped"]), "a/child": says("child")}):
        assert brick.run_sync("hi").outputs == {"a": "swapped", "a/child": "child"}
    assert brick.run_sync("hi").output == "declared"


@pytest.fixture
def offline():
    with override({"*": says("outer")}):
        yield


async def test_an_inner_override_falls_back_to_a_fixtures(offline):
    with override({"team/a": says("inner")}):
        assert (await parallel("team", live("a"), live("b")).run("hi")).output == {"a": "inner", "b": "outer"}


@pytest.mark.parametrize("models", [says("x"), {3: says("x")}, {"*": None}, {"*": "no-provider"}])
def test_what_is_no_mapping_of_models_is_refused(models):
    with pytest.raises(ConfigError, match="model"), override(models):
        pytest.fail("the block ran")
