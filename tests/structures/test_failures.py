"""Which errors of a node are collected, and which of them cancel its siblings."""

import anyio
import pytest

from bricks.providers import AuthError, QuotaError, ServerError
from bricks.testing import call
from runtime import Budget, ConfigError, RunFailed, RunStopped
from structures import Structure, for_each, parallel
from tests.support.scripts import calling, scripted


def noop() -> str:
    return "ok"


def spender(name="spender"):
    """Its own budget stops it before its second call."""
    return calling(name, call("noop"), tools=[noop], budget=Budget(calls=1))


def has_stopped(event):
    return event.type == "run:finish" and event.status == "stopped"


async def test_a_collected_failure_names_its_class():
    brick = scripted("b", lambda request: ServerError("down"))
    (failure,) = (await for_each("each", brick, on_error="collect").run(["x"])).output
    assert (failure.input, failure.error, failure.error_type) == ("x", "down", "ServerError")


@pytest.mark.parametrize("kind", [AuthError, QuotaError])
@pytest.mark.parametrize("wrapped", [False, True], ids=["brick", "in a function"])
async def test_a_refused_account_fails_the_batch_and_a_resume_loses_no_item(kind, wrapped):
    refused = {"b", "c"}
    brick = scripted("b", lambda request: kind("no") if (text := request.messages[-1].text) in refused else text)

    async def ask(text):
        return (await brick.run(text)).output

    batch = for_each("each", ask if wrapped else brick, limit=1, on_error="collect")
    with pytest.raises(RunFailed) as failed:
        await batch.run(["a", "b", "c"])
    assert isinstance(failed.value.__cause__, kind)
    refused.clear()
    result = await batch.resume(failed.value.result)
    assert (result.output, result.usage.totals.calls) == (["a", "b", "c"], 3)


async def test_a_failure_that_the_caller_turned_into_a_config_error_is_tried_again():
    brick = scripted("b", ServerError("down"), "up")

    async def ask(text):
        try:
            return (await brick.run(text)).output
        except RunFailed as error:
            raise ConfigError("Start the server.") from error

    batch = for_each("each", ask, on_error="collect")
    with pytest.raises(RunFailed, match="Start the server") as failed:
        await batch.run(["a"])
    assert (await batch.resume(failed.value.result)).output == ["up"]


@pytest.mark.parametrize("declare", [lambda name, a, b: Structure(name).add(a).add(b), parallel])
async def test_a_nodes_own_budget_wastes_no_call_of_a_sibling(declare):
    stopped = anyio.Event()

    async def slow(request):
        await stopped.wait()
        await anyio.wait_all_tasks_blocked()
        return "finished"

    team = declare("t", spender(), scripted("other", slow))
    with pytest.raises(RunStopped, match="t/spender") as ended:
        await team.run("go", on_run_event=lambda event: has_stopped(event) and stopped.set())
    result = ended.value.result
    assert result.outputs["t/other"] == "finished"
    assert (result.usage.totals.calls, result.usage.totals.unknown_calls) == (2, 0)


async def test_after_a_limit_for_each_finishes_the_items_in_flight_and_starts_no_more():
    stopped, second_started, started, brick = anyio.Event(), anyio.Event(), [], spender()

    async def work(item):
        started.append(item)
        if item == 0:
            await second_started.wait()
            return (await brick.run("go")).output
        second_started.set()
        await stopped.wait()
        await anyio.wait_all_tasks_blocked()
        return item

    with pytest.raises(RunStopped) as ended:
        await for_each("each", work, limit=2).run(
            [0, 1, 2, 3], on_run_event=lambda event: has_stopped(event) and stopped.set()
        )
    assert (sorted(started), ended.value.result.outputs["each/work"]) == ([0, 1], 1)


async def test_a_failure_after_a_siblings_limit_decides_how_the_run_ends():
    stopped = anyio.Event()

    async def fails(text):
        await stopped.wait()
        await anyio.wait_all_tasks_blocked()
        raise ValueError("bad")

    with pytest.raises(RunFailed, match="bad"):
        await parallel("t", spender(), fails).run("go", on_run_event=lambda event: has_stopped(event) and stopped.set())
