from dataclasses import dataclass

import anyio
import pytest
from pydantic import create_model

from bricks import Brick, tool
from bricks.testing import ScriptedProvider, call
from runtime import Completed, Context, Edit, FunctionNode, JournalMismatch, RunError, RunFailed, Runtime
from structures import Structure, for_each, sequence
from tests.support.scripts import calling, echo, of_type, scripted


@pytest.fixture
async def runtime(tmp_path):
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        yield runtime


@tool(needs_approval=True)
def confirm() -> str:
    return "confirmed"


def gate():
    return calling("gate", call("confirm"), tools=[confirm])


async def approve(team, paused, **options):
    return await team.resume(paused, decisions={request.id: True for request in paused.pending}, **options)


async def test_finished_nodes_run_once_at_every_depth_and_the_bill_spans_the_pause(runtime):
    bumps = []

    def bump(text):
        bumps.append(text)
        return text + "+"

    team = sequence("a", bump, sequence("b", bump, sequence("c", bump, gate())))
    paused = await team.run("", runtime=runtime, tags={"tenant": "acme"})
    result = await approve(team, paused)
    assert (result.output, bumps) == ("confirmed", ["", "+", "++"])
    assert (paused.usage.totals.total_tokens, result.usage.totals.total_tokens) == (15, 30)
    assert (await runtime.usage(tags={"tenant": "acme"})).totals == result.usage.totals


async def test_resuming_a_finished_run_gives_its_typed_result_and_does_nothing(runtime):
    @dataclass
    class Note:
        text: str

    helper = scripted("helper", Note("inner"), output=Note)
    lead = scripted("lead", call("helper", input="x"), Note("outer"), tools=[helper], output=Note)
    first = await for_each("each", lead).run(["x"], runtime=runtime)

    heard = []
    without_models = for_each("each", Brick("lead", tools=[Brick("helper", output=Note)], output=Note))
    again = await without_models.resume(first.run_id, runtime=runtime, on_run_event=heard.append)
    assert (again.output, again.outputs["each/lead/helper"], heard) == ([Note("outer")], Note("inner"), [])
    assert (again.outputs, again.events, again.usage.totals) == (first.outputs, first.events, first.usage.totals)


def cut_off_once(attempts, scope, **options):
    @tool(**options)
    async def send(amount: int, ctx: Context) -> str:
        attempts.append((amount, ctx.idempotency_key))
        if len(attempts) == 1:
            scope.cancel()
            await anyio.sleep_forever()
        return "sent"

    return calling("b", call("send", amount=5), tools=[send])


async def test_a_tool_that_was_cut_off_runs_again_with_the_same_key(runtime):
    attempts = []
    with anyio.CancelScope() as scope:
        await (brick := cut_off_once(attempts, scope)).run("go", runtime=runtime, run_id="r")
    assert (await brick.resume("r", runtime=runtime)).output == "sent"
    assert attempts == [attempts[0]] * 2


@pytest.mark.parametrize("options", [{"idempotent": False}, {"needs_approval": True}])
@pytest.mark.parametrize(
    ("decision", "output", "runs"), [(True, "sent", 2), (Completed({"id": 7}), '{"id":7}', 1), (False, "failed", 1)]
)
async def test_one_that_is_not_idempotent_is_in_doubt(runtime, options, decision, output, runs):
    attempts = []
    with anyio.CancelScope() as scope:
        brick = cut_off_once(attempts, scope, **options)
        await brick.run("go", runtime=runtime, run_id="r", on_approval=lambda request: Edit({"amount": 3}))
    (request,) = (await brick.resume("r", runtime=runtime)).pending
    assert (request.kind, request.input, len(attempts)) == ("in_doubt", {"amount": attempts[0][0]}, 1)

    assert output in (await brick.resume("r", runtime=runtime, decisions={request.id: decision})).output
    assert attempts == [attempts[0]] * runs


async def test_a_tool_that_was_gated_in_the_meantime_does_not_restart_unasked(runtime):
    attempts = []
    with anyio.CancelScope() as scope:
        await cut_off_once(attempts, scope).run("go", runtime=runtime, run_id="r")
    paused = await cut_off_once(attempts, scope, needs_approval=True, idempotent=True).resume("r", runtime=runtime)
    assert (paused.pending[0].kind, len(attempts)) == ("approval", 1)


async def test_a_restarted_tool_finds_its_children_by_name_input_and_occurrence(runtime):
    provider, inputs = (
        ScriptedProvider(lambda request: f"answer {provider_calls.append(1) or len(provider_calls)}"),
        ["a", "a", "b"],
    )
    provider_calls, child, pause = [], Brick("child", model=provider), gate()

    async def work() -> list[str]:
        answers = [(await child.run(text)).output for text in inputs]
        await pause.run("x")
        return answers

    lead = calling("lead", call("work"), tools=[work])
    paused = await lead.run("go", runtime=runtime)
    inputs[:] = ["new", "a", "a"]
    result = await approve(lead, paused)
    assert result.output == '["answer 4","answer 1","answer 2"]'
    assert result.usage.by_brick["lead/child"].calls == 4


async def test_a_failure_that_code_handled_is_met_again_so_it_takes_the_same_path(runtime):
    flaky, pause = scripted("flaky", OSError("down"), "up again"), gate()

    async def careful(text):
        try:
            return (await flaky.run(text)).output
        except RunError as error:
            return f"{error.result.stop_reason}, {(await pause.run(text)).output}"

    team = sequence("s", careful)
    assert (await approve(team, await team.run("go", runtime=runtime))).output == "OSError: down, confirmed"


async def test_a_failure_that_ended_the_run_is_tried_again(runtime):
    flaky = scripted("flaky", OSError("down"), "up again")

    async def careless(text):
        return (await flaky.run(text)).output

    team = sequence("s", careless)
    with pytest.raises(RunFailed):
        await team.run("go", runtime=runtime, run_id="r")
    assert (await team.resume("r", runtime=runtime)).output == "up again"


async def test_a_handled_failure_is_not_retried_because_a_later_step_failed(runtime):
    card, invoice = scripted("card", OSError("down"), "charged"), scripted("invoice", "invoiced")
    mail = scripted("mail", OSError("down"), "sent")

    async def checkout(text):
        try:
            paid = await card.run(text)
        except RunError:
            paid = await invoice.run(text)
        return paid.output, (await mail.run(text)).output

    team = sequence("s", checkout)
    with pytest.raises(RunFailed):
        await team.run("go", runtime=runtime, run_id="r")
    assert (await team.resume("r", runtime=runtime)).output == ["invoiced", "sent"]


async def test_a_retried_tool_replays_its_finished_children_and_carries_on_the_failed_one(runtime):
    keys, mail = [], scripted("mail", OSError("down"), OSError("down"), "sent")

    @tool(retries=2)
    async def checkout() -> str:
        await FunctionNode(lambda amount, ctx: keys.append(ctx.idempotency_key)).run(5)
        return (await mail.run("receipt")).output

    result = await calling("b", call("checkout"), tools=[checkout]).run("go", runtime=runtime)
    assert (result.output, len(keys), len(of_type(result, "run:start"))) == ("sent", 1, 3)


async def test_a_brick_in_a_condition_is_asked_anew_in_each_round_across_a_pause(runtime):
    judge = scripted("judge", "again", "enough")

    async def goes_on(value):
        return (await judge.run("Well?")).output == "again"

    team = Structure("s").add(gate()).connect("gate", "gate", when=goes_on, max_repeats=5)
    result = await approve(team, await approve(team, await team.run("go", runtime=runtime)))
    assert (result.status, result.usage.by_brick["s/judge"].calls) == ("done", 2)


async def test_a_nested_bricks_own_observer_hears_the_decision_once(runtime):
    own, outer = [], []
    team = sequence("s", calling("gate", call("confirm"), tools=[confirm], on_run_event=own.append))
    result = await approve(team, await team.run("go", runtime=runtime), on_run_event=outer.append)
    assert own == [event for event in result.events if event.path == "s/gate"]
    assert len(of_type(outer, "approval:resolved")) == 1


def declared(first="first", field="kind", instructions="", name="s"):
    output = create_model("Ticket", **{field: (str, ...)})
    return sequence(name, scripted(first, '{"kind": "x"}', output=output, instructions=instructions), gate())


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda: declared(first="triage"), "the brick first is gone.*the brick triage is new"),
        (lambda: declared(field="category"), r"s/first no longer fits.*category: Field required"),
        (lambda: declared(name="other"), "it was the structure 's', not the structure 'other'"),
        (lambda: declared().connect("gate", echo("more")), "the edge gate -> more is new"),
        (lambda: echo("s"), "not the brick 's'"),
    ],
)
async def test_a_team_that_no_longer_fits_is_refused_and_nothing_is_lost(runtime, changed, message):
    paused = await declared().run("go", runtime=runtime)
    with pytest.raises(JournalMismatch, match=message):
        await approve(changed(), paused)
    assert await runtime.events(paused.run_id) == paused.events
    assert (await approve(declared(instructions="Changed instructions do fit."), paused)).output == "confirmed"


async def test_stored_tags_hold_unless_they_are_replaced(runtime):
    brick = gate()
    paused = await brick.run("go", runtime=runtime, tags={"a": "1"})
    await brick.resume(paused)
    assert (await runtime.runs())[0].tags == {"a": "1"}
    await brick.resume(paused, tags={"b": "2"})
    assert (await runtime.runs())[0].tags == {"b": "2"}


async def test_storage_grows_with_new_content_only(tmp_path):
    def document(text):
        return text

    async def head(turn):
        return 0 if isinstance(turn, str) else turn

    async def turn(got):
        return got["head"] + 1

    team = Structure("s").connect(head, turn).connect(document, turn).connect(turn, head, max_repeats=199)
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        result = await team.run("x" * 2**20, runtime=runtime)
        assert len(of_type(await runtime.events(result.run_id), "run:start")[-1].input["document"]) == 2**20
    assert result.output == 200
    assert (tmp_path / "runs.db").stat().st_size < 2**20 * 1.5
