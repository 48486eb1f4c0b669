"""A Structure's graph, checked and worked out once into the plan that the scheduler follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from runtime.errors import ConfigError
from runtime.runnable import Runnable
from runtime.running.signatures import ValueFunction
from structures.typecheck import check_inputs

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True, eq=False)
class Edge:
    """As declared."""

    source: str
    target: str
    when: ValueFunction | None = None
    otherwise: bool = False
    max_repeats: int | None = None
    label: str | None = None
    carries_input: bool = False
    """The target gets the Structure's input in place of the source's value."""

    @property
    def is_loop(self) -> bool:
        return self.max_repeats is not None

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


@dataclass(eq=False)
class Loop:
    """A head and the nodes on forward paths from it to the sources of its loop edges."""

    head: str
    members: frozenset[str]
    edges: list[Edge]
    parent: Loop | None = None
    size: int = 0
    """The nodes and loops directly inside it, all of which must end for a round to end."""


@dataclass(eq=False)
class Node:
    runnable: Runnable[Any]
    incoming: list[Edge] = field(default_factory=list)
    """Forward edges only."""
    outgoing: list[Edge] = field(default_factory=list)
    loop: Loop | None = None
    """The innermost that it is in."""
    decides: bool = False
    """Whether any of its edges may not fire."""


class Plan:
    """Refuses a graph that cannot work, naming the nodes and the remedy."""

    def __init__(self, name: str, runnables: Mapping[str, Runnable[Any]], edges: Sequence[Edge]) -> None:
        if not runnables:
            raise ConfigError(f"The Structure {name!r} is empty. Give it nodes with `add` or `connect`.")
        self._what = f"In the Structure {name!r},"
        self.nodes = {each: Node(runnable) for each, runnable in runnables.items()}
        for edge in edges:
            source = self.nodes[edge.source]
            source.outgoing.append(edge)
            source.decides |= edge.when is not None or edge.otherwise or edge.is_loop
            if not edge.is_loop:
                self.nodes[edge.target].incoming.append(edge)
        self.sources = [each for each, node in self.nodes.items() if not node.incoming]
        self.loops: dict[str, Loop] = {}
        if edges:
            self._analyse(edges)
            check_inputs(self._what, self)

    def stays_in(self, edge: Edge, loop: Loop) -> bool:
        """Whether `edge`, from a member of `loop`, acts inside it. If not, only its last round's value leaves."""
        return edge.target == loop.head if edge.is_loop else edge.target in loop.members

    def _analyse(self, edges: Sequence[Edge]) -> None:
        import networkx

        forward: networkx.DiGraph[str] = networkx.DiGraph()
        forward.add_nodes_from(self.nodes)
        forward.add_edges_from((edge.source, edge.target) for edge in edges if not edge.is_loop)
        if cycle := _find_cycle(forward):
            raise ConfigError(
                f"{self._what} {' -> '.join([*cycle, cycle[0]])} is a cycle that might never end. "
                "Give the edge that goes back a limit, as in connect(..., max_repeats=3)."
            )
        for edge in edges:
            if edge.is_loop:
                self._add_loop(forward, edge)
        if self.loops:
            self._nest_loops()
            self._check_order(forward)

    def _add_loop(self, forward: networkx.DiGraph[str], edge: Edge) -> None:
        import networkx

        head, last = edge.target, edge.source
        members = ({head} | networkx.descendants(forward, head)) & ({last} | networkx.ancestors(forward, last))
        if not members:
            raise ConfigError(
                f"{self._what} the edge {edge} has max_repeats but closes no loop: no forward path leads from "
                f"{head!r} to {last!r}. Connect them, or remove max_repeats."
            )
        loop = self.loops.setdefault(head, Loop(head, frozenset(), []))
        loop.members |= members
        loop.edges.append(edge)

    def _nest_loops(self) -> None:
        for loop in sorted(self.loops.values(), key=lambda each: -len(each.members)):
            around = {self.nodes[name].loop for name in loop.members}
            if len(around) > 1:
                other = next(each for each in around if each and not loop.members <= each.members)
                raise ConfigError(
                    f"{self._what} the loops at {other.head!r} and {loop.head!r} overlap in "
                    f"{', '.join(sorted(loop.members & other.members))}. Put one wholly inside the other, "
                    "send both back to one node, or keep them apart."
                )
            loop.parent = around.pop()
            for name in loop.members:
                self.nodes[name].loop = loop
        for inside in (*(node.loop for node in self.nodes.values()), *(loop.parent for loop in self.loops.values())):
            if inside is not None:
                inside.size += 1

    def _check_order(self, forward: networkx.DiGraph[str]) -> None:
        """A value leaves a loop only after its last round, so two loops that feed each other would both wait."""
        waits: networkx.DiGraph[Any] = forward.copy()
        for source, target in forward.edges:
            loop = self.nodes[source].loop
            while loop is not None and target not in loop.members:
                waits.add_edge(loop, target)
                loop = loop.parent
        waits.add_edges_from((name, loop) for loop in self.loops.values() for name in loop.members)
        if cycle := _find_cycle(waits):
            heads = " and ".join(repr(each.head) for each in cycle if isinstance(each, Loop))
            raise ConfigError(
                f"{self._what} the loops at {heads} each wait for a value from the other. "
                "Make them one loop, or remove an edge between them."
            )


def _find_cycle(graph: networkx.DiGraph[Any]) -> list[Any]:
    import networkx

    return [] if networkx.is_directed_acyclic_graph(graph) else [edge[0] for edge in networkx.find_cycle(graph)]
