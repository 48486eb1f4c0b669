"""Budgets of cost, tokens and calls."""

from decimal import Decimal

import anyio
import pytest

from bricks import Brick, Model
from bricks.errors import RateLimitError, ServerError
from bricks.testing import ScriptedProvider, call
from runtime import Budget, ConfigError, LimitReached, Price, RunFailed, RunStopped, Runtime
from structures import Failure, for_each, parallel, sequence
from tests.support.scripts import calling, echo, of_type, scripted, until

A_DOLLAR_A_TOKEN = {"scripted:*": Price(input=1_000_000, output=1_000_000)}


def noop() -> str:
    """Do nothing."""
    return ""


def endless(name, **options):
    return scripted(name, lambda request: call("noop"), tools=[noop], max_steps=1000, **options)


async def stopped(run):
    with pytest.raises(RunStopped) as raised:
        await run
    assert isinstance(raised.value.__cause__, LimitReached)
    return raised.value.result


@pytest.fixture
async def runtime(database_or_none):
    async with Runtime(database_or_none, price_table=A_DOLLAR_A_TOKEN) as runtime:
        yield runtime


async def test_a_budget_for_two_calls_holds_over_twenty_branches(runtime):
    team = for_each("all", echo("one"))
    result = await stopped(team.run(list("abcdefghijklmnopqrst"), runtime=runtime, budget=Budget(cost=30)))
    assert (result.usage.totals.calls, result.usage.totals.cost) == (2, 30)


async def test_a_child_can_only_tighten_its_parents_limit():
    parent = calling("parent", call("child", input="go"), tools=[endless("child", budget=Budget(calls=100))])
    result = await stopped(parent.run("go", budget=Budget(calls=3)))
    assert result.usage.totals.calls == 3
    assert "The budget of parent (3 calls)" in result.stop_reason


async def test_a_childs_own_budget_stops_only_that_child():
    parent = calling("parent", call("child", input="go"), tools=[endless("child", budget=Budget(calls=2))])
    result = await parent.run("go")
    assert "The budget of parent/child (2 calls)" in result.output
    assert result.usage.by_brick["parent/child"].calls == 2


async def test_an_inner_stop_is_collected_and_an_outer_one_is_not():
    team = parallel("team", endless("greedy", budget=Budget(calls=2)), echo("modest"), on_error="collect")
    assert isinstance((await team.run("go")).output["greedy"], Failure)
    await stopped(team.run("go", budget=Budget(calls=1)))


async def test_a_stopped_run_keeps_its_work_and_resumes_with_a_higher_budget(runtime):
    brick = scripted("worker", *[call("noop")] * 4, "finished", tools=[noop])
    result = await stopped(brick.run("go", runtime=runtime, budget=Budget(calls=2)))
    assert [message.role for message in result.messages] == ["user", *["assistant", "tool"] * 2]
    again = await stopped(brick.resume(result, runtime=runtime))
    assert again.usage.totals.calls == 2
    further = await stopped(brick.resume(again, runtime=runtime, budget=Budget(calls=4)))
    assert further.usage.totals.calls == 4
    done = await brick.resume(further, runtime=runtime, budget=Budget(calls=5))
    assert (done.output, done.usage.totals.calls) == ("finished", 5)


@pytest.mark.parametrize("budget", [Budget(cost=0), Budget(tokens=10), Budget(calls=0), Budget(cost="10.99")], ids=str)
async def test_a_call_that_cannot_fit_is_never_sent(budget, runtime):
    result = await stopped(echo("one").run("go", runtime=runtime, budget=budget))
    assert not of_type(result, "model:start")


@pytest.mark.parametrize("budget", [Budget(cost=15), Budget(tokens=15), Budget(calls=1)], ids=str)
async def test_a_call_that_just_fits_is_made(budget, runtime):
    assert (await echo("one").run("go", runtime=runtime, budget=budget)).output == "one(go)"


async def test_an_answer_cut_short_by_a_lowered_cap_is_never_done(runtime):
    brick = scripted("writer", lambda request: "a long answer", usage=(10, 50))
    result = await stopped(brick.run("go", runtime=runtime, budget=Budget(cost=40)))
    assert "cut the answer off at 30 tokens" in result.stop_reason
    assert result.usage.totals.cost == 40
    done = await brick.resume(result, runtime=runtime, budget=Budget(cost=100))
    assert (done.output, done.usage.totals.cost) == ("a long answer", 100)


async def test_a_cap_below_what_the_provider_accepts_stops_the_run():
    provider = ScriptedProvider(["short"])
    provider.min_output_tokens = 16
    await stopped(Brick("one", model=provider).run("go", budget=Budget(tokens=25)))
    assert not provider.requests


async def test_every_call_under_a_budget_has_an_output_cap():
    provider = ScriptedProvider(["a", "b"])
    await Brick("one", model=provider).run("go", budget=Budget(calls=1))
    await Brick("one", model=provider, settings={"max_output_tokens": 99}).run("go", budget=Budget(calls=1))
    assert [request.settings["max_output_tokens"] for request in provider.requests] == [8192, 99]


async def test_calls_wait_for_open_reservations_and_all_get_their_turn(runtime):
    in_flight = peak = 0

    async def reply(request):
        nonlocal in_flight, peak
        peak = max(peak, in_flight := in_flight + 1)
        await until(lambda: peak >= 3)
        in_flight -= 1
        return "ok"

    team = for_each("all", scripted("one", reply, settings={"max_output_tokens": 90}))
    result = await team.run(["go"] * 12, runtime=runtime, budget=Budget(cost=399))
    assert (peak, result.usage.totals.cost) == (3, 180)


@pytest.mark.parametrize("key", [None, "acme"])
async def test_a_call_waiting_on_its_own_budget_holds_up_no_other_branch(key):
    slow_started, other_answered = anyio.Event(), anyio.Event()

    async def slow(request):
        slow_started.set()
        await other_answered.wait()
        return "slow"

    async def once_the_others_queue(value):
        await slow_started.wait()
        await anyio.wait_all_tasks_blocked()

    tight = parallel("tight", scripted("a", slow), scripted("b", slow))
    tight.budget = Budget(tokens=10_000, key=key)
    other = sequence("other", once_the_others_queue, scripted("c", lambda request: other_answered.set() or "quick"))
    with anyio.fail_after(30):
        result = await parallel("team", tight, other).run("go", runtime=Runtime(), budget=Budget(calls=100))
    assert result.usage.totals.calls == 3


async def test_a_call_of_unknown_cost_keeps_its_reservation_across_a_resume(runtime):
    brick = scripted("one", ServerError("cut", billed=True), "ok", settings={"max_output_tokens": 90})
    with pytest.raises(RunFailed) as raised:
        await brick.run("go", runtime=runtime, budget=Budget(cost=110))
    result = await stopped(brick.resume(raised.value.result, runtime=runtime))
    assert "with $100, 100 tokens and 1 call spent" in result.stop_reason


async def test_a_refused_call_gives_its_reservation_back():
    provider = ScriptedProvider([RateLimitError("later", retry_after=0)] * 3 + ["ok"])
    provider.retries = 3
    assert (await Brick("one", model=provider).run("go", budget=Budget(calls=1))).output == "ok"


async def test_a_cost_budget_refuses_an_unpriced_model_before_calling_it():
    provider = ScriptedProvider(["ok"], name="acme")
    provider.default_price = None
    brick = Brick("one", model=Model(provider, "mystery"))
    with pytest.raises(RunFailed, match=r"acme:mystery has no price.*price_table") as raised:
        await brick.run("go", budget=Budget(cost=1))
    assert isinstance(raised.value.__cause__, ConfigError)
    assert not provider.requests
    assert (await brick.run("go", budget=Budget(tokens=100))).usage.totals.cost is None


@pytest.mark.parametrize("extra", [{"max_tokens": 10**6}, {"n": 3}, {"previous_response_id": "resp_1"}], ids=str)
async def test_provider_extras_that_get_round_a_reservation_are_refused(extra):
    with pytest.raises(RunFailed, match=f"budget cannot hold.*{next(iter(extra))}"):
        await echo("one", settings={"extra": extra}).run("go", budget=Budget(tokens=100))


async def test_a_reservation_covers_the_dearest_terms_that_the_call_may_be_served_on():
    async def reserved(**extra):
        model = Model(ScriptedProvider(["ok"], name="openai"), "gpt-6-sol")
        result = await Brick("one", model=model, settings={"extra": extra}).run("go", budget=Budget(cost=1))
        return of_type(result, "model:start")[0].reserved.cost

    standard = await reserved()
    assert await reserved(service_tier="priority") == 2 * standard
    assert await reserved(service_tier="flex") == standard


async def test_runs_with_one_key_share_a_ceiling_and_other_keys_are_apart(runtime):
    brick, december = echo("one"), Budget(cost=30, key="acme:2026-12")
    for _ in range(2):
        await brick.run("go", runtime=runtime, budget=december)
    result = await stopped(brick.run("go", runtime=runtime, budget=december))
    assert "($30 for the key 'acme:2026-12')" in result.stop_reason
    await brick.run("go", runtime=runtime, budget=Budget(cost=30, key="acme:2027-01"))
    assert (await brick.resume(result, runtime=runtime, budget=Budget(cost=45, key="acme:2026-12"))).status == "done"


async def test_one_key_at_two_levels_counts_a_call_once(runtime):
    budget = Budget(calls=2, key="acme")
    team = sequence("team", echo("a", budget=budget), echo("b", budget=budget))
    assert (await team.run("go", runtime=runtime, budget=budget)).usage.totals.calls == 2


async def test_a_run_cancelled_while_it_waits_for_a_key_holds_nothing(runtime):
    started, release, budget = anyio.Event(), anyio.Event(), Budget(tokens=8300, key="acme")

    async def slow(request):
        started.set()
        await release.wait()
        return "ok"

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: scripted("slow", slow).run("go", runtime=runtime, budget=budget))
        await started.wait()
        with anyio.move_on_after(0.1) as waited:
            await echo("waiting").run("go", runtime=runtime, budget=budget)
        release.set()
    assert waited.cancelled_caught
    result = await stopped(echo("last").run("go", runtime=runtime, budget=Budget(calls=1, key="acme")))
    assert "$15, 15 tokens and 1 call spent" in result.stop_reason


async def test_pruning_leaves_a_keys_spending(database):
    async with Runtime(database) as runtime:
        await echo("one").run("go", runtime=runtime, budget=Budget(calls=1, key="acme"))
        assert await runtime.prune() == 1
        await stopped(echo("one").run("go", runtime=runtime, budget=Budget(calls=1, key="acme")))


async def test_a_key_without_a_runtime_is_refused():
    with pytest.raises((ConfigError, RunFailed), match="shared through a Runtime"):
        await echo("one").run("go", budget=Budget(calls=1, key="acme"))


@pytest.mark.parametrize(
    ("given", "named"),
    [
        *(({"cost": bad}, "cost") for bad in (-1, "ten", "0,50", "nan", float("inf"), True, "1e999", "1e-999")),
        *(({"tokens": bad}, "tokens") for bad in (-1, 1.5, "100", True)),
        *(({"seconds": bad}, "seconds") for bad in (0, -1, "5", float("nan"))),
        ({"cots": 1}, "cots"),
        ({"calls": 1, "key": ""}, "key"),
        ({"calls": 1, "key": "a\0b"}, "key"),
        ({"calls": 1, "key": "\ud800"}, "key"),
        ({"key": "acme"}, "needs a limit"),
    ],
    ids=ascii,
)
def test_an_invalid_budget_is_refused_by_field(given, named):
    with pytest.raises(ConfigError, match=f"(invalid: |Budget ){named}"):
        Budget(**given)


def test_a_float_means_the_amount_that_was_typed():
    assert Budget(cost=0.1).cost == Decimal("0.1")
