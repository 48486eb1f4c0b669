"""Fits a diff's hunks to the bytes of one file."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections import Counter
from typing import NamedTuple

from bricks.coding.diffs import FileDiff, Hunk
from bricks.coding.errors import ActionError
from bricks.coding.git import apply_hunks, make_hunks


def patched(data: bytes, file: FileDiff) -> bytes:
    """Git gets plain lines, since a model sees no line endings and no byte order mark. They are put back afterwards."""
    if not file.hunks:
        return data
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    lines = _lines(data.removeprefix(mark))
    plain = [line.removesuffix(b"\r\n").removesuffix(b"\n") + b"\n" for line in lines]
    result = apply_hunks(b"".join(plain), _recounted(file, plain))
    if result is None:
        raise _misfit(file, "its hunks overlap or are out of order")
    text = _with_endings(result, b"".join(plain), lines)
    ends_in_newline = data.endswith(b"\n") or not lines
    # Models put "No newline at end of file" after hunks in the middle of a file too.
    if file.ends_in_newline is not None and result.endswith(_joined(file.hunks[-1].new_lines)):
        ends_in_newline = file.ends_in_newline
    if not ends_in_newline:
        text = text.removesuffix(b"\r\n" if text.endswith(b"\r\n") else b"\n")
    return text and mark + text


def merged(base: bytes, versions: list[bytes]) -> tuple[bytes, bool]:
    """`base` with the edits of all its `versions`, and whether one gave way to a later one at the same lines.

    Git's own merge would take edits of neighbouring lines for a conflict.
    """
    kept: list[_Edit] = []
    seen: set[_Edit] = set()
    for version in versions:
        new = _edits(base, version)
        kept = [*(edit for edit in kept if not any(map(edit.clashes_with, new))), *new]
        seen.update(new)
    lines = _lines(base)
    for edit in sorted(kept, reverse=True):
        lines[edit.start : edit.end] = edit.lines
    ended = [line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]]
    return b"".join([*ended, *lines[-1:]]), len(kept) < len(seen)


class _Edit(NamedTuple):
    """`lines` take the place of those from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[bytes, ...]

    def clashes_with(self, other: _Edit) -> bool:
        return self[:2] == other[:2] or (self.start < other.end and other.start < self.end)


def _edits(before: bytes, after: bytes) -> list[_Edit]:
    lines, edits = _lines(after), []
    for header in re.finditer(rb"(?m)^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", make_hunks(before, after, context=0)):
        old, removed, new, added = (int(number or 1) for number in header.groups())
        start = old - bool(removed)  # an empty range is named by the line before it
        edits.append(_Edit(start, start + removed, tuple(lines[new - 1 : new - 1 + added])))
    return edits


def _recounted(file: FileDiff, lines: list[bytes]) -> bytes:
    """The hunks under headers that are true to their lines."""
    text, written, growth = b"".join([b"\n", *lines]), [], 0
    for number, hunk in enumerate(file.hunks, 1):
        old = hunk.old_lines
        places = _places(text, old) if old else []
        if old and not places:
            raise _misfit(file, f"hunk {number} {_first_difference(hunk, lines)}")
        if hunk.start is None and len(places) != 1 and lines:
            raise _misfit(file, f"hunk {number} has no line numbers and fits in several places, so add more context")
        start = places[0] if len(places) == 1 else min(hunk.start or 0, len(lines))
        header = f"@@ -{start},{len(old)} +{max(start + growth + (not old), 1)},{len(old) + hunk.growth} @@"
        written += [header, *hunk.lines]
        growth += hunk.growth
    return _joined(written)


def _joined(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _places(text: bytes, lines: list[str]) -> list[int]:
    """The line numbers of the first two places where `lines` stand in `text`, which starts with a line feed."""
    wanted = b"\n" + _joined(lines)
    first = text.find(wanted)
    return [text.count(b"\n", 0, at + 1) for at in (first, text.find(wanted, first + 1)) if at >= 0]


def _first_difference(hunk: Hunk, lines: list[bytes]) -> str:
    known = set(lines)
    for line in hunk.old_lines:
        if f"{line}\n".encode() not in known:
            return f"expects the line {line!r:.200}, which is not in the file"
    return "has lines that do not follow each other in the file"


def _misfit(file: FileDiff, why: str) -> ActionError:
    return ActionError(
        f"The patch does not apply to {file.paths[0]}: {why}. No file was changed. "
        "Read the file, and copy its lines exactly."
    )


def _with_endings(new: bytes, plain: bytes, old: list[bytes]) -> bytes:
    """Lines that stay keep their own ending, and new ones get the file's usual one."""
    endings = Counter(line[-2:] == b"\r\n" for line in old if line.endswith(b"\n"))
    usual = b"\r\n" if endings[True] > endings[False] else b"\n"
    if len(endings) < 2:
        return new.replace(b"\n", usual)
    result, earlier = [], iter(old)
    whole = _lines(make_hunks(plain, new, context=len(old)))[1:] or [b" " + line for line in old]
    for line in whole:
        was = b"" if line.startswith(b"+") else next(earlier)
        if not line.startswith(b"-"):
            result.append(was if was.endswith(b"\n") else line[1:].removesuffix(b"\n") + usual)
    return b"".join(result)


def _lines(data: bytes) -> list[bytes]:
    """With their endings. Unlike `splitlines`, and like git, this ends a line at a line feed only."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)
