"""Shows how a request differs from those that were recorded."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from itertools import islice

from bricks.testing.steps import RecordedRequest

_SHOWN_LINES = 40
_SHOWN_COLUMNS = 160
_COMPARED_LINES = 400
_CONTEXT = 2


def diff_from_nearest(request: RecordedRequest, recorded: Sequence[RecordedRequest]) -> str:
    """A short diff, from the first difference on, against whichever of `recorded` is most like `request`."""
    new = list(_lines(request))
    words = _words(new)
    old = min((list(_lines(each)) for each in recorded), key=lambda lines: len(words ^ _words(lines)))
    first = _shared_length(old, new)
    column = _shared_length(old[first], new[first]) if first < min(len(old), len(new)) else 0
    compared = slice(max(first - _CONTEXT, 0), first + _COMPARED_LINES)
    diff = unified_diff(old[compared], new[compared], "recorded", "now", n=_CONTEXT, lineterm="")
    return "\n".join("..." if line.startswith("@@") else _shown(line, column) for line in islice(diff, _SHOWN_LINES))


def _shared_length(old: Sequence[str], new: Sequence[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _lines(request: RecordedRequest) -> Iterator[str]:
    yield from _labelled("instructions", request.instructions)
    for tool in request.tools:
        yield from _labelled(f"tool {tool.name}", tool.description)
    yield from _labelled("output", request.output or "")
    for message in request.messages:
        label = " ".join(filter(None, [message.role, message.tool_name, "error" if message.is_error else None]))
        yield from _labelled(label, message.text)
        yield from (f"{label} file: {file}" for file in message.files)
        for call in message.tool_calls:
            arguments = json.dumps(call.input, sort_keys=True, ensure_ascii=False, default=str)
            yield f"{label} calls {call.name}: {arguments}"


def _labelled(label: str, text: str) -> list[str]:
    first, *rest = text.split("\n")
    return [f"{label}: {first}", *(f"    {line}" for line in rest)]


def _words(lines: list[str]) -> set[str]:
    return {word for line in lines for word in line.split()}


def _shown(line: str, column: int) -> str:
    """The part of a long line around `column`, with control characters made visible."""
    if len(line) > _SHOWN_COLUMNS:
        start = max(min(column, len(line)) - _SHOWN_COLUMNS // 2, 1)
        end = start + _SHOWN_COLUMNS
        line = f"{line[0]}{'...' * (start > 1)}{line[start:end]}{'...' * (end < len(line))}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
