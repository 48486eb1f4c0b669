"""What was stored with format version 1 must open in every later release. Never change these files or this team."""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from bricks import Brick, tool
from bricks.testing import ScriptedProvider, call
from runtime import CheckpointState, Context, InMemoryCheckpointer, Price, Runtime
from structures import Structure, for_each

FOLDER = Path(__file__).parent / "v1"
PRICES = {"scripted:*": Price(input="3", output="15")}


class Order(BaseModel):
    number: int


@tool(result_trust="untrusted")
def read(number: int, ctx: Context) -> str:
    ctx.emit("order.read", number)
    return "é" * 5000


@tool(needs_approval=True)
def refund(orders: str) -> str:
    return f"refunded {orders}"


def declare():
    def clerk(request):
        number = int(request.messages[0].text)
        return Order(number=number) if request.messages[-1].role == "tool" else call("read", number=number)

    def cashier(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("refund", orders=last.text)

    def numbers(orders: list[Order] | list[int]) -> list[int]:
        return [each.number if isinstance(each, Order) else each + 1 for each in orders]

    team = Structure("desk")
    team.connect(for_each("each", Brick("clerk", model=ScriptedProvider(clerk), tools=[read], output=Order)), numbers)
    team.connect(numbers, numbers, when=lambda found: found[0] < 2, max_repeats=3)
    return team.connect(numbers, Brick("cashier", model=ScriptedProvider(cashier), tools=[refund]), otherwise=True)


def chat():
    return Brick("chat", model=ScriptedProvider(lambda request: "+".join(m.text for m in request.messages)))


async def finish_the_paused_run(runtime):
    team = declare()
    (request,) = await runtime.pending("paused")
    assert (request.path, request.input, request.trust) == ("desk/cashier", {"orders": "[2,8]"}, "untrusted")
    events = await runtime.events("paused")
    assert [event.output for event in events if event.type == "tool:result"] == ["é" * 5000] * 2
    assert (events[0].tags, events[0].budget.cost) == ({"tenant": "acme"}, 1)

    result = await team.resume("paused", runtime=runtime, decisions={request.id: True})
    assert (result.output, result.outputs["desk/each"]) == ("refunded [2,8]", [Order(number=1), Order(number=7)])
    assert (result.usage.totals.cost, team.usage.totals.calls) == (Decimal("0.00063"), 1)


@pytest.fixture
async def store(tmp_path):
    async with Runtime(shutil.copy(FOLDER / "runs.db", tmp_path), price_table=PRICES) as runtime:
        yield runtime


async def test_a_store_lists_reports_and_resumes(store):
    statuses = {run.run_id: run.status for run in await store.runs()}
    assert statuses == {"paused": "paused", "turn": "done", "queued": "queued"}
    assert (await store.usage(tags={"tenant": "acme"})).totals.cost == Decimal("0.000525")
    await finish_the_paused_run(store)


async def test_a_stores_queue_and_conversation_carry_on(store):
    await store.work(chat(), until_idle=True)
    assert (await chat().resume("queued", runtime=store)).output == "one+one+two"


async def test_a_checkpoint_resumes():
    checkpointer = InMemoryCheckpointer()
    await checkpointer.save("paused", CheckpointState.model_validate_json((FOLDER / "checkpoint.json").read_bytes()))
    await finish_the_paused_run(Runtime(checkpointer, price_table=PRICES))
