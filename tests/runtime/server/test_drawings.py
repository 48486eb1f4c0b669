import itertools
import random
import re
from datetime import timedelta

from bricks import Brick
from bricks.testing import ScriptedProvider, call
from runtime.journal.records import fold, root_of
from runtime.server.pages.graph import Link, Node, team_graph
from runtime.server.pages.layout import lay_out
from runtime.server.pages.timeline import Timeline
from structures import for_each, handoff
from tests.support.served import desk, echo, serving


def random_node(chance, name, depth):
    children = [random_node(chance, str(n), depth - 1) for n in range(chance.choice([0, 1, 3, 6]) if depth else 0)]
    pairs = [(a.name, b.name) for a, b in itertools.combinations(children, 2) if chance.random() < 0.4]
    links = [Link(a, b, False, True) for a, b in pairs] + [Link(b, a, True, True) for a, b in pairs[:2]]
    return Node(name, "structure", "done", children=children, links=links)


def test_boxes_never_overlap_and_edges_run_from_left_to_right():
    frames = [lay_out(random_node(random.Random(seed), "team", 3)) for seed in range(40)]
    for frame in frames:
        frames += frame.boxes
        boxes = {box.node.name: box for box in frame.boxes}
        assert all(0 < b.x < b.right < frame.width and 0 < b.y < b.y + b.height < frame.height for b in frame.boxes)
        for a, b in itertools.combinations(frame.boxes, 2):
            assert a.right < b.x or b.right < a.x or a.y + a.height < b.y or b.y + b.height < a.y
        assert {link for link, _ in frame.lines} == set(frame.node.links)
        assert all(boxes[link.source].right < boxes[link.target].x for link, _ in frame.lines if not link.is_loop)


async def test_a_handoff_is_drawn_from_its_hops_even_when_it_goes_back():
    first = Brick("first", model=ScriptedProvider([call("transfer_to_second"), "done"]))
    others = [Brick("second", model=ScriptedProvider([call("transfer_to_first")])), echo]
    graph = team_graph(root_of(fold((await handoff("front", first, others).run("hi")).events)), "done")
    assert [link for link, _ in lay_out(graph).lines] == [
        ("first", "second", False, True),
        ("second", "first", True, True),
    ]
    assert [(node.status, len(node.call_ids)) for node in graph.children] == [("done", 2), ("done", 1), ("skipped", 0)]


async def test_the_timeline_leaves_out_the_wait_for_a_decision():
    paused = await desk.run("hi")
    events = (await desk.resume(paused, decisions={paused.pending[0].id: False})).events
    for event in events[len(paused.events) :]:
        event.at += timedelta(days=1)
    timeline = Timeline(root_of(fold(events)), "done")
    assert timeline.seconds < 3600 < timeline.idle_seconds
    assert all(0 <= span.start <= span.end <= timeline.seconds for span in timeline.spans)
    assert [span.status for span in timeline.spans if span.kind == "tool"] == ["denied"]


async def test_every_invocation_of_a_large_run_is_on_one_of_its_pages(tmp_path):
    async with serving(tmp_path) as client:
        await for_each("many", echo).run([f"item {n}." for n in range(200)], runtime=client.runtime, run_id="r")
        pages = [(await client.get(f"/ui/runs/r?page={number}")).text for number in (1, 2)]
        assert [len(set(re.findall(r"item \d+\.", text))) for text in (pages[1], "".join(pages))] == [51, 200]
        link = re.search(r'data-node="echo"\s+href="([^"#]+)#(call-\d+)"', pages[0])
        assert f'id="{link[2]}"' in (await client.get(link[1])).text


async def test_an_unknown_cost_is_never_shown_as_an_amount(tmp_path):
    async with serving(tmp_path) as client:
        await Brick("silent", model=ScriptedProvider(["ok"], usage=None)).run("", runtime=client.runtime, run_id="r")
        for path in ("runs", "runs/r", "cost"):
            assert 'calls unknown">unknown<' in (await client.get(f"/ui/{path}")).text, path
