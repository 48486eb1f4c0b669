import anyio
import pytest
from pydantic import BaseModel

from bricks import Brick
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError, Context, InvalidValue, RunFailed, RunStopped
from structures import Structure, for_each, parallel, sequence
from tests.support.scripts import calling, echo, of_type, scripted


class Ticket(BaseModel):
    kind: str


def named(name, function=lambda value: value):
    async def node(value):
        return function(value)

    node.__name__ = name
    return node


def hops(result):
    return [f"{event.source}>{event.target}" for event in of_type(result, "structure:hop")]


@pytest.mark.parametrize(("kind", "expected"), [("billing", "billing(help: billing)"), ("x", 'general({"kind":"x"})')])
async def test_a_condition_picks_the_branch_and_otherwise_takes_the_rest(kind, expected):
    triage = scripted("triage", Ticket(kind=kind), output=Ticket)
    team = Structure("support")
    team.connect(
        triage, echo("billing", prompt=lambda t, ctx: f"{ctx.input}: {t.kind}"), when=lambda t: t.kind == "billing"
    )
    team.connect("triage", echo("general"), otherwise=True)

    result = await team.run("help")
    assert result.output == expected
    assert result.outputs["support/triage"] == Ticket(kind=kind)
    assert len(hops(result)) == 1
    assert result.events[-1].steps == 2


async def test_a_join_of_uneven_branches_runs_once_with_its_inputs_in_declared_order():
    a, b, c, d = named("a", lambda _: None), named("b"), named("c", str.upper), named("d")
    result = await Structure("s").connect(b, c).connect(c, d).connect(a, d).run("x")
    assert list(result.output.items()) == [("c", "X"), ("a", None)]
    assert [event.path for event in of_type(result, "run:start")].count("s/d") == 1


async def test_a_skip_runs_down_its_branch_and_the_join_gets_what_arrived():
    start, join = named("start"), named("join")
    team = Structure("s").connect(start, named("no"), when=lambda _: False).connect("no", named("nor"))
    result = await team.connect("nor", join).connect(start, join).run(1)
    assert result.output == {"start": 1}
    assert "s/nor" not in result.outputs


async def test_a_fast_branch_never_waits_for_a_slow_one():
    successor_ran = anyio.Event()

    async def slow(_):
        await successor_ran.wait()
        return "slow"

    team = Structure("s").add(slow).connect(named("fast"), named("next", lambda _: successor_ran.set()))
    assert (await team.run(0)).output == {"slow": "slow", "next": None}


async def test_a_writer_has_its_draft_when_the_critique_arrives():
    provider = ScriptedProvider(["draft 1", "draft 2", "draft 3"])
    writer, critic = Brick("writer", model=provider), scripted("critic", "worse", "bad", "good")
    team = Structure("s", output=writer).connect(writer, critic)
    result = await team.connect(critic, writer, when=lambda verdict: verdict != "good", max_repeats=5).run("topic")

    assert result.output == "draft 3"
    assert [m.text for m in provider.requests[-1].messages] == ["topic", "draft 1", "worse", "draft 2", "bad"]
    assert [m.text for m in provider.requests[1].messages] == ["topic", "draft 1", "worse"]
    assert len({event.call_id for event in result.events if event.path == "s/writer"}) == 3


async def test_values_from_outside_hold_for_every_round_and_only_the_last_round_leaves():
    seen = []
    head, add = named("head"), named("add", lambda got: got["head"] + got["step"])
    team = Structure("s").connect(head, add).connect(named("step", lambda _: 10), add).connect(add, head, max_repeats=2)
    result = await team.connect(add, named("after", seen.append)).run(1)
    assert seen == [31]
    assert hops(result).count("add>after") == 1


async def test_inner_counts_restart_with_each_outer_round():
    outer, inner = named("outer", lambda text: text + "O"), named("inner", lambda text: text + "i")
    team = (
        Structure("s").connect(outer, inner).connect(inner, inner, max_repeats=2).connect(inner, outer, max_repeats=1)
    )
    assert (await team.run("")).output == "OiiiOiii"


async def test_two_loop_edges_to_one_head_start_one_round():
    got = []
    head = named("head", lambda value: got.append(value) or len(got))
    team = Structure("s", output=head)
    for name, repeats in (("a", 2), ("b", 1)):
        team.connect(head, named(name)).connect(name, head, max_repeats=repeats)
    await team.run("in")
    assert got == ["in", {"a": 1, "b": 1}, {"a": 2}]


def counting(max_repeats, **exit):
    step = named("step", lambda n: n + 1)
    team = Structure("s").connect(step, step, when=lambda n: n < 5, max_repeats=max_repeats)
    return team.connect(step, named("end"), **exit)


async def test_a_spent_loop_edge_counts_as_false():
    assert (await counting(2, otherwise=True).run(0)).output == 3


async def test_a_spent_loop_with_no_way_on_stops_and_resumes_with_a_higher_limit():
    with pytest.raises(RunStopped, match=r"step -> step .* 2 repeats") as caught:
        await counting(2, when=lambda n: n >= 5).run(0)
    result = await counting(9, when=lambda n: n >= 5).resume(caught.value.result)
    assert result.output == 5
    assert hops(result) == ["step>step"] * 4 + ["step>end"]


async def test_context_gives_the_input_and_outputs_without_glue():
    def look(ctx: Context) -> list:
        return [ctx.input, dict(ctx.outputs), ctx.outputs["first"], ctx.path]

    inner = sequence("inner", named("second", str.upper), calling("third", call("look"), tools=[look]))
    result = await sequence("outer", named("first", lambda text: text + "b"), inner).run("a")
    assert result.output == '["ab",{"second":"AB"},"ab","outer/inner/third"]'


async def test_declared_types_pass_through_joins_and_plain_json_becomes_the_declared_input():
    def make(ticket: Ticket) -> Ticket:
        return ticket

    def merge(parts: dict) -> str:
        return parts["make"].kind

    async def typed(parts: dict[str, Ticket], ctx) -> str:
        return parts["other"].kind

    team = sequence("s", parallel("both", make, named("other")), parallel("use", merge, typed))
    assert (await team.run({"kind": "k"})).output == {"merge": "k", "typed": "k"}


async def test_a_value_that_does_not_fit_a_node_names_it():
    def needs(ticket: Ticket): ...

    with pytest.raises(RunFailed, match="'needs' cannot take its input as Ticket: kind: Field required") as caught:
        await sequence("s", needs).run({})
    assert isinstance(caught.value.__cause__, InvalidValue)


async def test_a_when_that_raises_fails_the_run_and_names_its_edge():
    team = Structure("s").connect(named("a"), named("b"), when=lambda value: value.missing)
    with pytest.raises(RunFailed, match="a -> b") as caught:
        await team.run(1)
    assert type(caught.value.__cause__) is AttributeError


async def test_a_skipped_output_node_is_an_error_and_not_none():
    with pytest.raises(RunFailed, match="output node 'b' was skipped"):
        await Structure("s", output="b").connect(named("a"), named("b"), when=bool).run(0)


def test_a_long_chain_runs_and_skips_without_recursion():
    nodes = [named(f"n{index}", lambda n: n + 1) for index in range(2000)]
    assert sequence("s", *nodes).run_sync(0).output == 2000
    skipping = sequence("s", *nodes).connect(named("gate"), nodes[0], when=bool)
    assert skipping.run_sync(0).output == 0


def graph(*edges, **options):
    """`a>b` is a forward edge and `b<a` a loop edge from b to a. A model that must not be called comes first."""
    team = Structure("s", **options).add(scripted("model"))
    for name in sorted({name for edge in edges for name in edge[::2]}):
        team.add(named(name))
    for source, kind, target in edges:
        team.connect(source, target, max_repeats=1 if kind == "<" else None)
    return team


def containing_itself():
    inner = Structure("inner")
    return inner.add(sequence("outer", for_each("each", inner)))


def two(first, second): ...
def nothing(): ...
def wants_list(items: list[str]): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: graph("a>b", "b>c", "c>a"), "a -> b -> c -> a is a cycle.*max_repeats"),
        (lambda: graph("a>a"), "a -> a is a cycle"),
        (lambda: graph("a>b", "b>c", "b<a", "c<b"), "loops at '[ab]' and '[ab]' overlap in b"),
        (lambda: graph("a>b", "a>c", "b<c"), "b -> c has max_repeats but closes no loop"),
        (
            lambda: graph("a>b", "a>c", "b<a", "c<a", "x>y", "x>z", "y<x", "z<x", "b>y", "z>c"),
            "each wait for a value from the other",
        ),
        (lambda: graph("a>b", "a>b"), "already has the edge a -> b"),
        (lambda: graph("a>b").connect("a", "typo"), "no node 'typo'.*model, a, b"),
        (lambda: graph("a>b", output="typo"), "no node 'typo'"),
        (lambda: graph("a>b").add(echo("a")), "two nodes named 'a'"),
        (lambda: sequence("s", two := named("a"), two), "two nodes named 'a'"),
        (lambda: Structure("s"), "is empty"),
        (lambda: sequence("s", scripted("model"), Structure("inner")), "'inner' is empty"),
        (containing_itself, "contain itself"),
        (lambda: graph().add(two), "'two' cannot take its input: nothing can fill 'second'"),
        (lambda: graph().add(nothing), "'nothing' cannot take its input"),
        (lambda: graph().connect("model", wants_list), r"'wants_list' cannot take.*list\[str\].*str from 'model'"),
        (lambda: graph("a>b").connect("a", wants_list).connect("b", wants_list), "gets a dict by source name"),
        (lambda: graph().connect("model", for_each("each", named("a"))), "'each' cannot take its input"),
        (lambda: graph().add(42), "cannot be a node"),
        (lambda: graph("a>b").connect("b", "model", when=bool, otherwise=True), "both when= and otherwise="),
        (lambda: graph("a>b").connect("b", "a", max_repeats=-1), "max_repeats"),
        (lambda: graph("a>b").connect("b", "model", when=True), "must be a function"),
    ],
)
def test_a_graph_that_cannot_work_is_refused_before_any_model_call(declare, message):
    with pytest.raises(ConfigError, match=message):
        declare().run_sync("go")
