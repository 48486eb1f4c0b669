"""A bill for the terminal: a tree by brick path, with own and subtree cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from runtime.money import EXACT, plain
from runtime.usage import Tally, Totals, UsageReport

_MOST_PLACES = 6
_BAR_CELLS = 8
_EIGHTHS = " ▏▎▍▌▋▊▉"


@dataclass
class _Node:
    name: str
    own: Tally = field(default_factory=Tally)
    subtree: Tally = field(default_factory=Tally)
    children: dict[str, _Node] = field(default_factory=dict)


def format_cost(totals: Totals) -> str:
    """The exact amount, as `$0.0125` or `at least $0.0125, 2 calls unknown`."""
    amount = f"${totals.known_cost:,.{max(_places(totals.known_cost), 2)}f}"
    if not totals.unknown_calls:
        return amount
    return f"at least {amount}, {_count(totals.unknown_calls, 'call')} unknown"


def cost_tree(report: UsageReport, *, ascii: bool = False) -> RenderableType:
    """One row for each brick path, dearest first, and the exact total. `ascii` keeps to what any terminal shows."""
    return tree_of(((path.split("/"), row) for path, row in report.by_brick.items()), "Brick", ascii=ascii)


def tree_of(rows: Iterable[tuple[Iterable[str], Totals]], heading: str, *, ascii: bool = False) -> RenderableType:
    """The same tree for any grouping. Each row has the names that lead to it, outermost first."""
    root = _grow(rows)
    if not root.subtree.calls:
        return Text("No model calls.")
    nodes = list(_walk(root, ascii))
    nested = len(nodes) > len(root.children)
    places = min(max(2, *(_places(node.own.known_cost) for _, node in nodes)), _MOST_PLACES)
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 2), header_style="bold")
    table.add_column(printable(heading), overflow="fold")
    for name in ("Calls", "Tokens", *(("Own", "Subtree") if nested else ("Cost",))):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("Share", no_wrap=True)
    for guide, node in nodes:
        below = node.subtree
        costs = [_cost_cell(each, places, ascii) for each in ((node.own, below) if nested else (below,))]
        name = Text.assemble((guide, "dim"), printable(node.name))
        table.add_row(name, f"{below.calls:,}", _tokens(below), *costs, _share(below, root.subtree, ascii))
    return Group(table, total_line(root.subtree.totals()))


def total_line(totals: Totals) -> Text:
    """The line under a table, which is never rounded."""
    counts = f"{_count(totals.calls, 'call')}, {totals.input_tokens:,} tokens in, {totals.output_tokens:,} out"
    return Text.assemble((f"Total: {format_cost(totals)}", "bold"), f" ({counts})")


def printable(name: str) -> Text:
    """`name` with what a terminal would act on written out, as `\\x1b`."""
    return Text("".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in name))


def _grow(rows: Iterable[tuple[Iterable[str], Totals]]) -> _Node:
    root = _Node("")
    for names, totals in rows:
        node = root
        node.subtree.add(totals)
        for name in names:
            if name not in node.children:
                node.children[name] = _Node(name)
            node = node.children[name]
            node.subtree.add(totals)
        node.own.add(totals)
    return root


def _walk(root: _Node, ascii: bool) -> Iterator[tuple[str, _Node]]:
    """Each node below `root` with the lines that lead to it."""
    fork, end, trunk = ("|- ", "`- ", "|  ") if ascii else ("├─ ", "└─ ", "│  ")
    waiting = [("", "", node) for node in reversed(_dearest_first(root))]
    while waiting:
        guide, indent, node = waiting.pop()
        yield guide, node
        for index, child in enumerate(reversed(_dearest_first(node))):
            waiting.append((indent + fork, indent + trunk, child) if index else (indent + end, indent + "   ", child))


def _dearest_first(node: _Node) -> list[_Node]:
    return sorted(node.children.values(), key=lambda child: child.subtree.known_cost, reverse=True)


def _cost_cell(tally: Tally, places: int, ascii: bool) -> str:
    amount = tally.known_cost
    if not tally.calls:
        return ""
    if tally.unknown_calls == tally.calls:
        return "unknown"
    if amount and amount.adjusted() < -places:
        places = min(_places(amount), 1 - amount.adjusted())  # two digits of an amount that would show none
    at_least = "" if not tally.unknown_calls else ">=" if ascii else "≥"
    shown = amount.quantize(EXACT.scaleb(1, -places), ROUND_DOWN if at_least else ROUND_HALF_UP, EXACT)
    return f"{at_least}${shown:,f}"


def _tokens(tally: Tally) -> str:
    tokens = tally.input_tokens + tally.output_tokens
    for size, unit in ((10**9, "B"), (10**6, "M")):
        if tokens >= size:
            return f"{tokens / size:,.2f}{unit}"
    return f"{tokens:,}"


def _share(part: Tally, whole: Tally, ascii: bool) -> Text:
    """Of the known cost."""
    if not part.known_cost:
        return Text()
    share = float(part.known_cost) / float(whole.known_cost)
    cells, eighths = divmod(max(round(share * _BAR_CELLS * 8), 1), 8)
    bar = "#" * (cells + (eighths >= 4)) if ascii else "█" * cells + _EIGHTHS[eighths].strip()
    return Text.assemble(f"{share:4.0%} " if share >= 0.01 else " <1% ", (bar, "cyan"))


def _places(amount: Decimal) -> int:
    return len(plain(amount).partition(".")[2])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
