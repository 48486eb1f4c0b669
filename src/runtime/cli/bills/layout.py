"""Lays out the rows of a bill. rich's Table takes a millisecond a row, and folds a tree's lines out of shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

_GAP = "  "
_LEAST_NAME_CELLS = 10
_BOLD, _DIM, _BAR = Style(bold=True), Style(dim=True), Style(color="cyan")


class Line(NamedTuple):
    """One row. If its name is folded, `indent` stands in for `guide` from the second line on."""

    guide: str
    indent: str
    name: str
    figures: Sequence[str]
    bar: str = ""


@dataclass
class Columns:
    """Names on the left and figures on the right. A figure is never cut: names fold, and then the bars go."""

    lines: Sequence[Line]
    """The first is the heading."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = [max(map(len, column)) for column in zip(*(line.figures for line in self.lines), strict=True)]
        room = options.max_width - sum(widths) - len(_GAP) * len(widths)
        longest_bar = max(len(line.bar) for line in self.lines) + 1
        wanted = max(len(line.guide) + cell_len(line.name) for line in self.lines)
        with_bars = room - longest_bar >= min(wanted, 2 * _LEAST_NAME_CELLS)
        room = min(wanted, max(room - longest_bar * with_bars, 2 * _LEAST_NAME_CELLS))
        for number, line in enumerate(self.lines):
            style = None if number else _BOLD
            kept = max(room - _LEAST_NAME_CELLS, 0) if len(line.guide) + cell_len(line.name) > room else room
            guide, indent = (text[max(len(text) - kept, 0) :] for text in (line.guide, line.indent))
            cells = room - len(guide)
            first, *rest = [line.name] if cell_len(line.name) <= cells else chop_cells(line.name, cells)
            figures = "".join(_GAP + figure.rjust(width) for figure, width in zip(line.figures, widths, strict=True))
            yield Segment(guide, _DIM)
            yield Segment((set_cell_size(first, cells) + figures).rstrip(), style)
            if line.bar and with_bars:
                yield Segment(f" {line.bar}", _BAR)
            yield Segment.line()
            for piece in rest:
                yield from (Segment(indent, _DIM), Segment(piece, style), Segment.line())
