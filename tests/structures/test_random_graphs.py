"""Random graphs, run by the scheduler and by a plain sequential reading of the rules."""

import random
import zlib
from collections import Counter
from typing import NamedTuple

import anyio
import pytest

from runtime import ConfigError, RunStopped
from structures import Structure
from tests.support.scripts import scripted

SKIP = object()


class Edge(NamedTuple):
    source: int
    target: int
    kind: str
    max_repeats: int | None


class Stopped(Exception):
    pass


def compute(node, value):
    return zlib.crc32(repr((node, value)).encode())


def holds(edge, value):
    return compute(edge, value) % 4 > 0


def random_edges(rng, size):
    pairs = [(a, b) for a in range(size) for b in range(a + 1, size) if rng.random() < (0.75 if b == a + 1 else 0.2)]
    edges = [Edge(a, b, rng.choice(["plain", "plain", "when", "otherwise"]), None) for a, b in pairs]
    for head, last in {tuple(sorted(rng.choices(range(size), k=2))) for _ in range(rng.randrange(5))}:
        if last in reach(edges, head):
            edges.append(Edge(last, head, rng.choice(["plain", "when", "when", "otherwise"]), rng.randrange(1, 4)))
    rng.shuffle(edges)
    return edges


def reach(edges, start):
    return {start}.union(*(reach(edges, e.target) for e in edges if e.source == start and not e.max_repeats))


class Interpreter:
    """Runs one node or one whole loop at a time, recursively."""

    def __init__(self, size, edges):
        self.size, self.edges = size, edges
        self.loops = {}
        for edge in filter(lambda e: e.max_repeats, edges):
            members = {n for n in reach(edges, edge.target) if edge.source in reach(edges, n)}
            self.loops.setdefault(edge.target, set()).update(members)
        self.carried, self.repeats, self.ends, self.calls = {}, Counter(), {}, Counter()

    def output(self):
        self.region(set(range(self.size)), None, {})
        ends = {f"n{node}": self.ends[node] for node in sorted(self.ends)}
        return ends if len(ends) > 1 else ends.popitem()[1]

    def region(self, nodes, head, inputs):
        left = set(nodes)
        while left:
            inner = [h for h in self.loops if h in left and h != head]
            units = {h: self.loops[h] for h in inner if not any(self.loops[h] < self.loops[other] for other in inner)}
            units |= {n: {n} for n in left - set().union(*units.values())}
            first, unit = next(
                (first, unit)
                for first, unit in units.items()
                if not any(e.target in unit and e.source in left - unit and not e.max_repeats for e in self.edges)
            )
            self.loop(first) if first in inner else self.node(first, inputs)
            left -= unit

    def loop(self, head):
        own, inputs = [e for e in self.edges if e.max_repeats and e.target == head], {}
        for edge in own:
            self.repeats[edge] = 0
        while True:
            self.region(self.loops[head], head, inputs)
            inputs = {head: self.merge(own)}
            if inputs[head] is SKIP:
                return
            self.repeats.update(edge for edge in own if self.carried[edge] is not SKIP)

    def merge(self, edges):
        arrived = {f"n{e.source}": self.carried[e] for e in edges if self.carried[e] is not SKIP}
        return SKIP if not arrived else arrived if len(edges) > 1 else arrived.popitem()[1]

    def node(self, node, inputs):
        incoming = [e for e in self.edges if e.target == node and not e.max_repeats]
        outgoing = [e for e in self.edges if e.source == node]
        value = inputs.get(node, self.merge(incoming) if incoming else "input")
        self.ends.pop(node, None)
        self.carried |= dict.fromkeys(outgoing, SKIP)
        if value is SKIP:
            return
        self.calls[node, repr(value)] += 1
        value = compute(node, value)
        spent = [e for e in outgoing if e.max_repeats and self.repeats[e] == e.max_repeats]
        wanted = [e for e in outgoing if e.kind == "plain" or (e.kind == "when" and holds(e, value))]
        if not [e for e in wanted if e.kind == "when" and e not in spent]:
            wanted += [e for e in outgoing if e.kind == "otherwise"]
        fired = [e for e in wanted if e not in spent]
        if wanted and not fired and any(not e.max_repeats for e in outgoing):
            raise Stopped
        self.carried |= dict.fromkeys(fired, value)
        if not fired:
            self.ends[node] = value


def build(size, edges, rng, calls):
    def make(node):
        async def work(value):
            calls[node, repr(value)] += 1
            for _ in range(rng.choice([0, 0, 3, 20])):
                await anyio.lowlevel.checkpoint()
            return str(compute(node, value))

        return scripted(f"n{node}", lambda request: request.messages[-1].text, prompt=work, output=int, usage=(node, 1))

    team = Structure("s")
    for node in range(size):
        team.add(make(node))
    for edge in edges:
        when = (lambda value, edge=edge: holds(edge, value)) if edge.kind == "when" else None
        options = {"when": when, "otherwise": edge.kind == "otherwise", "max_repeats": edge.max_repeats}
        team.connect(f"n{edge.source}", f"n{edge.target}", **options)
    return team


async def test_the_scheduler_agrees_with_a_sequential_reading_of_the_rules():
    seen = Counter()
    for seed in range(600):
        rng, calls = random.Random(seed), Counter()
        size = rng.randrange(1, 9)
        edges = random_edges(rng, size)
        team, interpreter = build(size, edges, rng, calls), Interpreter(size, edges)
        loops = list(interpreter.loops.values())
        if any(a & b and not (a <= b or b <= a) for a in loops for b in loops):
            with pytest.raises(ConfigError, match="overlap"):
                await team.run("input")
            seen["refused"] += 1
            continue
        try:
            expected = interpreter.output()
        except Stopped:
            with pytest.raises(RunStopped):
                await team.run("input")
            seen["stopped"] += 1
            continue

        result = await team.run("input")
        assert repr(result.output) == repr(expected), seed
        assert calls == interpreter.calls, seed
        rows = result.usage.by_brick.values()
        assert sum(row.calls for row in rows) == result.usage.totals.calls == calls.total()
        assert sum(row.input_tokens for row in rows) == result.usage.totals.input_tokens
        assert (await team.resume(result)).output == expected, seed
        seen["nested"] += any(a < b for a in loops for b in loops) and interpreter.repeats.total() > 1
    assert min(seen[kind] for kind in ("refused", "stopped", "nested")) >= 5, seen
