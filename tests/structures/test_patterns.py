import anyio
import pytest
from pydantic import BaseModel

from bricks import Brick, tool
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, RunFailed, RunStopped, Runtime
from structures import Failure, Structure, for_each, handoff, parallel, router, sequence, supervisor
from tests.support.scripts import calling, echo, of_type, scripted


class Topic(BaseModel):
    title: str


@tool(needs_approval=True)
def publish() -> str:
    return "published"


def trio_of_children(log, on_error):
    finished, slow_started = anyio.Event(), anyio.Event()

    def quick(request):
        log.append("quick")
        return "quick"

    async def fails(text):
        log.append("fails")
        await finished.wait()
        await slow_started.wait()
        if log.count("fails") == 1:
            raise ValueError("bad")
        return "mended"

    async def slow(text):
        log.append("slow")
        slow_started.set()
        if on_error == "raise" and log.count("slow") == 1:
            await anyio.sleep_forever()
        return "slow"

    def notice(event):
        if event.type == "run:finish":
            finished.set()

    return parallel("p", scripted("quick", quick), fails, slow, on_error=on_error), notice


async def test_one_failure_cancels_the_siblings_and_keeps_what_finished():
    log = []
    team, notice = trio_of_children(log, "raise")
    with pytest.raises(RunFailed) as caught:
        await team.run("go", on_run_event=notice)
    failed = caught.value.result
    assert (failed.outputs, failed.usage.totals.calls) == ({"p/quick": "quick"}, 1)
    assert {e.path: e.status for e in of_type(failed, "run:finish")}["p/slow"] == "cancelled"

    assert (await team.resume(failed)).output == {"quick": "quick", "fails": "mended", "slow": "slow"}
    assert log.count("quick") == 1


async def test_a_collected_failure_takes_its_nodes_place_for_good():
    team, notice = trio_of_children([], "collect")
    result = await team.run("go", on_run_event=notice)
    assert result.output == {"quick": "quick", "fails": Failure("go", "ValueError: bad"), "slow": "slow"}
    assert (await team.resume(result)).output == result.output


async def test_parallel_gives_a_dict_even_for_one_node():
    assert (await parallel("p", echo("a")).run("x")).output == {"a": "a(x)"}


async def test_for_each_keeps_the_order_and_the_types_and_its_limit():
    running, most = 0, 0

    def plan(count: int) -> list[Topic]:
        return [Topic(title=str(n)) for n in range(count)]

    async def study(topic):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await anyio.sleep(0.001 * (int(topic.title) % 3))
        running -= 1
        return int(topic.title)

    team = sequence("s", plan, for_each("each", study, limit=4))
    assert (await team.run(30)).output == list(range(30))
    assert most == 4
    assert (await team.run(0)).output == []


async def test_for_each_collects_errors_and_a_childs_own_stop():
    def reply(request):
        text = request.messages[0].text
        return {"bad": OSError("down"), "endless": call("none")}.get(text, text)

    result = await for_each("each", scripted("b", reply, max_steps=2), on_error="collect").run(["a", "bad", "endless"])
    assert result.output[:2] == ["a", Failure("bad", "OSError: down")]
    assert "max_steps" in result.output[2].error


async def test_a_pause_is_never_collected_and_holds_up_no_other_item():
    def reply(request):
        last = request.messages[-1]
        return call("publish") if last.text == "gated" else last.text

    team = for_each("each", scripted("b", reply, tools=[publish]), limit=1, on_error="collect")
    paused = await team.run(["gated", "a", "b"])
    assert (paused.status, paused.usage.totals.calls) == ("paused", 3)
    assert (await team.resume(paused, decisions={paused.pending[0].id: True})).output == ["published", "a", "b"]


@pytest.mark.parametrize("input", ["text", {"a": 1}])
async def test_for_each_refuses_what_is_no_list(input):
    with pytest.raises(RunFailed, match="takes a list"):
        await for_each("each", echo("b")).run(input)


async def test_a_routers_brick_can_only_answer_with_a_key_and_the_route_gets_the_original_input():
    provider = ScriptedProvider(["sales", "refunds", "free text"])
    chooser, billing = Brick("chooser", model=provider), echo("billing", description="Money matters.")
    team = router("desk", chooser, {"billing": billing, "refunds": billing, "other": echo("other")})

    assert (await team.run("help")).output == "billing(help)"
    assert provider.requests[0].output.json_schema["properties"]["value"]["enum"] == ["billing", "refunds", "other"]
    assert "- billing: Money matters." in provider.requests[0].instructions
    assert chooser.usage.totals.calls == 2
    assert (await chooser.run("alone")).output == "free text"


async def test_a_routers_function_must_pick_a_route():
    team = router("desk", lambda text: text[0], {"a": echo("a"), "b": echo("b")})
    assert (await team.run("bee")).output == "b(bee)"
    with pytest.raises(RunFailed, match=r"chose 'z', which is no route\. The routes: a, b"):
        await team.run("zed")


async def test_a_supervisor_bills_each_worker_under_its_lead():
    lead = calling("lead", call("finder", input="a"), call("writer", input="b"))
    result = await supervisor("team", lead, [echo("finder"), echo("writer")]).run("go")
    assert result.output == "finder(a)|writer(b)"
    assert {path: row.calls for path, row in result.usage.by_brick.items()} == {
        "team/lead": 2,
        "team/lead/finder": 1,
        "team/lead/writer": 1,
    }
    assert lead.tools == ()


async def test_a_supervisors_depth_is_bounded():
    worker = calling("worker", call("intern", input="x"), tools=[echo("intern")])
    lead = calling("lead", call("worker", input="x"))
    assert (await supervisor("team", lead, [worker], max_depth=2).run("go")).output == "intern(x)"
    with pytest.raises(RunStopped, match="intern would be nested"):
        await supervisor("team", lead, [worker], max_depth=1).run("go")


async def test_every_call_of_a_handoffs_turn_gets_its_result_and_the_first_handoff_wins():
    def look_up() -> str:
        return "found"

    provider = ScriptedProvider([Topic(title="refund")])
    turn = [call("transfer_to_billing"), call("look_up"), call("transfer_to_sales")]
    front = scripted("front", turn, tools=[look_up], output=int)
    team = handoff("desk", front, [scripted("sales"), Brick("billing", model=provider, output=Topic)])
    result = await team.run("help")

    assert result.output == (await team.resume(result)).output == Topic(title="refund")
    asked, _, won, found, lost = provider.requests[0].messages
    assert (asked.text, won.is_error, found.text, lost.is_error) == ("help", False, "found", True)
    assert [each.name for each in provider.requests[0].tools] == ["transfer_to_front", "transfer_to_sales"]
    assert [(e.source, e.target) for e in of_type(result, "structure:hop")] == [("front", "billing")]


async def test_handoffs_are_bounded():
    a, b = scripted("a", lambda request: call("transfer_to_b")), scripted("b", lambda request: call("transfer_to_a"))
    with pytest.raises(RunStopped, match="max_handoffs") as caught:
        await handoff("desk", a, [b], max_handoffs=3).run("go")
    assert caught.value.result.usage.totals.calls == 4


async def test_the_brick_that_answered_takes_the_next_turn(tmp_path):
    team = handoff("desk", scripted("front", call("transfer_to_billing")), [scripted("billing", "one", "two")])
    async with Runtime(store=tmp_path / "runs.db") as runtime:
        turns = [await team.run(text, runtime=runtime, conversation="c") for text in ("a", "b")]
    assert (turns[1].output, list(turns[1].usage.by_brick)) == ("two", ["desk/billing"])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: parallel("p", echo("a"), on_error="ignore"), "'raise' or 'collect'"),
        (lambda: for_each("e", echo("a"), limit=0), "limit"),
        (lambda: for_each("e", echo("a")).connect("a", echo("b")), "without edges"),
        (lambda: router("r", echo("a"), {}), "needs its routes"),
        (lambda: supervisor("s", echo("a"), []), "at least one worker"),
        (lambda: supervisor("s", echo("a"), [echo("b"), echo("b")]), "two tools named 'b'"),
        (lambda: handoff("h", echo("a"), [echo("a")]), "two"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(declare, message):
    with pytest.raises(ConfigError, match=message):
        declare()


def test_mermaid_draws_conditions_loops_nesting_and_delegation_with_names_escaped():
    def is_weak(text): ...

    hostile = echo('end"]; click n1 <b>`#')
    team = Structure("s").connect(for_each("each", hostile), supervisor("team", echo("lead"), [echo("helper")]))
    team.connect("team", "each", when=is_weak, max_repeats=2).connect("team", lambda text: text, otherwise=True)
    assert team.to_mermaid().splitlines() == [
        "flowchart TD",
        '    subgraph n1["each, for_each"]',
        '        n2["end#34;#93;#59; click n1 #60;b#62;#96;#35;"]',
        "    end",
        '    subgraph n3["team"]',
        '        n4["lead"]',
        '        n4 -. "tool" .- n5["helper"]',
        "    end",
        '    n6(["lambda"])',
        "    n1 --> n3",
        '    n3 -.->|"is_weak, at most 2 times"| n1',
        '    n3 -->|"otherwise"| n6',
    ]
    assert '-->|"x, y"|' in router("r", echo("c"), dict.fromkeys("xy", echo("a"))).to_mermaid()
    assert handoff("h", echo("a"), [echo("b")]).to_mermaid().count("-->") == 2
