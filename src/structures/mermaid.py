"""Draws a Structure as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from runtime.runnable import Runnable
from structures.graph import Edge

_SHAPES = {"brick": '["{}"]', "function": '(["{}"])', "structure": '[["{}"]]'}


def to_mermaid(structure: Runnable[Any]) -> str:
    """Ids are made up, and names appear in quotes with all punctuation escaped, so no name can be read as syntax."""
    structure._check(structure.name)
    return "\n".join(["flowchart TD", *_indented(_draw(structure, (f"n{number}" for number in count(1))))]) + "\n"


def _draw(structure: Any, ids: Iterator[str]) -> Iterator[str]:
    names = {}
    for node in structure._parts():
        id = names[node.name] = next(ids)
        if node._kind == "structure":
            title = f"{node.name}, {node._pattern}" if node._pattern else node.name
            yield f'subgraph {id}["{_escaped(title)}"]'
            yield from _indented(_draw(node, ids))
            yield "end"
            continue
        yield id + _SHAPES[node._kind].format(_escaped(node.name))
        for delegate in node._parts():
            yield f'{id} -. "tool" .- {next(ids)}{_SHAPES[delegate._kind].format(_escaped(delegate.name))}'
    for edge in structure._drawn_edges():
        arrow, label = "-.->" if edge.is_loop else "-->", _escaped(_label(edge))
        yield f"{names[edge.source]} {arrow}" + (f'|"{label}"|' if label else "") + f" {names[edge.target]}"


def _label(edge: Edge) -> str:
    condition = edge.label or ("when" if edge.when else "otherwise" if edge.otherwise else "")
    return ", ".join(filter(None, [condition, f"at most {edge.max_repeats} times" if edge.is_loop else ""]))


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ,.-]", lambda match: f"#{ord(match[0])};", text)


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
