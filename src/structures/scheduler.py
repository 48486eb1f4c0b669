"""Runs a graph: each node as soon as its own edges are decided, with no lock step.

A resumed run goes through here from the top too. Finished nodes and decisions then come from the journal.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio.lowlevel

from runtime.concurrency.branches import Branches
from runtime.data.values import Value
from runtime.journal.records import Record
from runtime.running.invocation import Invocation
from structures.edges import decide
from structures.graph import Edge, Loop, Plan
from structures.nodes import run_node

_STARTED_AT_ONCE = 8
"""Between so many, the first of a wide graph's nodes get going, and other runs are not held up."""

_Carried = Value | None
"""What a decided edge carries: `None` if it did not fire."""


@dataclass
class _Round:
    """A loop's current round."""

    unfinished: int
    again: dict[Edge, Value] = field(default_factory=dict)
    """The loop's own edges that have fired."""
    leaving: dict[Edge, _Carried] = field(default_factory=dict)
    """Edges out of the loop, held back until this round proves to be the last."""


class Scheduler:
    """The state of one invocation of one graph."""

    def __init__(self, plan: Plan, structure: Invocation, *, collect: bool = False) -> None:
        self._plan = plan
        self._structure = structure
        self._collect = collect
        self._branches = Branches()
        self._arrived: dict[Edge, _Carried] = {}
        self._undecided = {name: len(node.incoming) for name, node in plan.nodes.items()}
        self._rounds = {loop: _Round(loop.size) for loop in plan.loops.values()}
        self._repeats: Counter[Edge] = Counter()
        self._decisions: Counter[str] = Counter()
        self._skipped: deque[str] = deque()
        self._records: dict[str, Record] = {}
        self.values: dict[str, Value] = {}
        """Of the nodes that ran, in their loops' last rounds."""
        self.ends: set[str] = set()
        """Those whose value went nowhere."""

    async def run(self) -> None:
        async with self._branches:
            for number, name in enumerate(self._plan.sources, 1):
                self._branches.start(self._run, name, self._structure.input)
                if number % _STARTED_AT_ONCE == 0:
                    await anyio.lowlevel.cancel_shielded_checkpoint()

    async def _run(self, name: str, input: Value) -> None:
        structure, node = self._structure, self._plan.nodes[name]
        continues = self._records.get(name) if node.runnable._kind == "brick" else None
        value, self._records[name] = await run_node(
            structure, node.runnable, input, name, previous=continues, collect=self._collect
        )
        assert structure.nodes is not None
        structure.nodes[name] = self.values[name] = value
        fired = node.outgoing
        if node.decides:
            self._decisions[name] += 1
            fired = await decide(structure, node, value, self._repeats, self._decisions[name])
        if not fired:
            self.ends.add(name)
        self._finish(name, dict.fromkeys(fired, value))
        while self._skipped:  # a list of work and not recursion, since a skip can run down a chain of any length
            self._finish(self._skipped.popleft(), {})

    def _finish(self, name: str, fired: dict[Edge, Value]) -> None:
        """A node has run or been skipped."""
        node = self._plan.nodes[name]
        for edge in node.outgoing:
            self._send(edge, fired.get(edge), node.loop)
        self._count_finished(node.loop)

    def _send(self, edge: Edge, value: _Carried, loop: Loop | None) -> None:
        """Pass on a decided edge whose source is directly inside `loop`, or inside a loop there that has ended."""
        if loop is not None and not self._plan.stays_in(edge, loop):
            self._rounds[loop].leaving[edge] = value
        elif loop is not None and edge.is_loop:
            if value is not None:
                self._rounds[loop].again[edge] = value
        else:
            self._arrived[edge] = value
            self._undecided[edge.target] -= 1
            if not self._undecided[edge.target]:
                self._start(edge.target, self._plan.nodes[edge.target].incoming, self._arrived)

    def _start(self, name: str, edges: list[Edge], carried: Mapping[Edge, _Carried]) -> None:
        """Run a node on what `edges` have brought, or skip it if they have brought nothing."""
        arrived = {edge.source: value for edge in edges if (value := carried.get(edge)) is not None}
        if not arrived:
            self._skipped.append(name)
            return
        for source in arrived:
            self._structure.hop(source, name)
        input = Value.of_dict(arrived) if len(edges) > 1 else arrived[edges[0].source]
        if edges[0].carries_input:
            input = self._structure.input._replace(untrusted=input.untrusted)
        self._branches.start(self._run, name, input)

    def _count_finished(self, loop: Loop | None) -> None:
        """One more node or inner loop of `loop` has ended. If it was the last, so has the round."""
        while loop is not None:
            round = self._rounds[loop]
            round.unfinished -= 1
            if round.unfinished:
                return
            if round.again:
                self._repeats.update(round.again.keys())
                self._reset(loop)
                self._start(loop.head, loop.edges, round.again)
                return
            for edge, value in round.leaving.items():
                self._send(edge, value, loop.parent)
            loop = loop.parent

    def _reset(self, loop: Loop) -> None:
        """Forget the round that has ended. Values from outside the loop stay."""
        for name in loop.members:
            self.values.pop(name, None)
            self.ends.discard(name)
            self._undecided[name] = sum(edge.source in loop.members for edge in self._plan.nodes[name].incoming)
            if inner := self._plan.loops.get(name):
                self._rounds[inner] = _Round(inner.size)
                for edge in inner.edges if inner is not loop else ():
                    del self._repeats[edge]
