"""Budgets of time. Waits are hours on a clock that tests move, so no outcome depends on the machine's speed."""

from datetime import datetime, timedelta

import anyio
import pytest
import trio.testing

from bricks import tool
from bricks.testing import call
from runtime import Budget, InMemoryCheckpointer, RunFailed, RunStopped, Runtime
from structures import parallel, sequence
from tests.support.scripts import calling, of_type, scripted

HOUR = 3600


@pytest.fixture
def anyio_backend():
    return "trio", {"clock": trio.testing.MockClock(autojump_threshold=0)}


@pytest.fixture(autouse=True)
def journal_on_the_same_clock(monkeypatch):
    class Clock:
        @staticmethod
        def now(zone):
            return datetime(2026, 1, 1, tzinfo=zone) + timedelta(seconds=anyio.current_time())

    for module in ("journal.journal", "running.launch"):
        monkeypatch.setattr(f"runtime.{module}.datetime", Clock)


def taking(hours, name, **options):
    async def reply(request):
        await anyio.sleep(hours * HOUR)
        return name

    return scripted(name, reply, **options)


@tool(needs_approval=True)
async def refund() -> str:
    """Refund."""
    return "refunded"


def gated_team(**options):
    """Three hours of work, with an approval after the first."""
    team = sequence("team", taking(1, "first"), calling("gate", call("refund"), tools=[refund]), taking(2, "last"))
    team.budget = options.get("budget")
    return team


def deciding_after(hours, decision):
    async def handler(request):
        await anyio.sleep(hours * HOUR)
        if isinstance(decision, Exception):
            raise decision
        return decision

    return handler


async def test_time_runs_out_in_the_middle_of_a_call_and_a_higher_budget_carries_on():
    team = sequence("team", taking(1, "first"), taking(2, "last"))
    started = anyio.current_time()
    with pytest.raises(RunStopped, match=r"team \(7,200 seconds\) has run out of time") as raised:
        await team.run("go", budget=Budget(seconds=2 * HOUR))
    assert anyio.current_time() - started == 2 * HOUR
    assert raised.value.result.usage.totals.unknown_calls == 1
    with pytest.raises(RunStopped) as again:
        await team.resume(raised.value.result)
    assert len(of_type(again.value.result, "model:start")) == 2
    assert (await team.resume(again.value.result, budget=Budget(seconds=4.1 * HOUR))).output == "last"


async def test_a_childs_time_stops_only_that_child():
    team = parallel("team", taking(5, "slow", budget=Budget(seconds=HOUR)), taking(2, "other"), on_error="collect")
    output = (await team.run("go")).output
    assert "has run out of time" in str(output["slow"].error)
    assert output["other"] == "other"


async def outcome(run):
    try:
        return (await run).status
    except RunStopped:
        return "stopped"


AROUND_THREE_HOURS = pytest.mark.parametrize(("hours", "expected"), [(3.1, "done"), (2.9, "stopped")])


@AROUND_THREE_HOURS
async def test_waiting_for_a_handler_is_left_out(hours, expected):
    run = gated_team().run("go", budget=Budget(seconds=hours * HOUR), on_approval=deciding_after(50, True))
    assert await outcome(run) == expected


@AROUND_THREE_HOURS
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("handler", [None, deciding_after(50, None)], ids=["no handler", "a handler that pauses"])
async def test_a_pause_is_left_out_and_the_time_before_it_is_not(hours, expected, handler, nested):
    team = gated_team(budget=Budget(seconds=hours * HOUR))
    team = sequence("outer", taking(9, "before"), team) if nested else team
    result = await team.run("go", on_approval=handler)
    await anyio.sleep(100 * HOUR)
    result = await team.resume(result, on_approval=handler)
    await anyio.sleep(100 * HOUR)
    assert await outcome(team.resume(result, decisions={result.pending[0].id: True})) == expected


@AROUND_THREE_HOURS
async def test_waiting_for_a_handler_that_then_fails_is_left_out(hours, expected):
    team = gated_team(budget=Budget(seconds=hours * HOUR))
    with pytest.raises(RunFailed) as raised:
        await team.run("go", on_approval=deciding_after(50, OSError("nobody is there")))
    assert await outcome(team.resume(raised.value.result, on_approval=deciding_after(50, True))) == expected


@AROUND_THREE_HOURS
@pytest.mark.parametrize("cancelled_meanwhile", [False, True])
async def test_the_time_after_a_crash_is_left_out(hours, expected, cancelled_meanwhile):
    live, after_the_crash = InMemoryCheckpointer(), InMemoryCheckpointer()
    team = sequence("team", taking(1, "first"), taking(2, "last"))
    async with anyio.create_task_group() as tasks:
        options = {"run_id": "r", "runtime": Runtime(store=live), "budget": Budget(seconds=hours * HOUR)}
        tasks.start_soon(lambda: outcome(team.run("go", **options)))
        await anyio.sleep(1.5 * HOUR)
        await after_the_crash.save("r", await live.load("r"))
    runtime = Runtime(store=after_the_crash)
    await anyio.sleep(100 * HOUR)
    if cancelled_meanwhile:
        assert await runtime.cancel("r")
    assert await outcome(team.resume("r", runtime=runtime)) == expected
