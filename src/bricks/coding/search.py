"""Finds text in a workspace's files and in their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from bricks.coding.errors import ActionError
from bricks.coding.workspace import Workspace

MAX_NAMES = 500
MAX_LINES = 200
MAX_LINES_OF_A_FILE = 20
MAX_QUERY_CHARS = 1000
_LINE_CHARS = 240


def search_files(fs: Workspace, query: str, may_read: Callable[[str], bool]) -> str:
    """The paths that hold `query`, then the lines that do. Case counts only if it has a capital."""
    if len(query) > MAX_QUERY_CHARS or "\n" in query:
        raise ActionError(f"A query is one line of at most {MAX_QUERY_CHARS:,} characters. Search for a part of it.")
    paths, fold = list(fs.files()), str.lower if query == query.lower() else str
    names = list(islice((path for path in paths if query in fold(path) and may_read(path)), MAX_NAMES + 1))
    lines = list(islice(_lines_in_files(fs, paths, query, fold, may_read), MAX_LINES + 1)) if query else []
    found = [*_capped(names, MAX_NAMES, "paths"), *_capped(lines, MAX_LINES, "lines")]
    text = "\n".join(found) or "No matches. The query is plain text, not a regular expression."
    return text.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _lines_in_files(
    fs: Workspace, paths: list[str], query: str, fold: Callable[[str], str], may_read: Callable[[str], bool]
) -> Iterator[str]:
    for path in paths:
        try:
            text = fs.read(path).decode(errors="replace")
        except ActionError:  # binary, huge, a link, or gone
            continue
        if query in fold(text) and may_read(path):
            lines = (
                f"{path}:{number}: {_around(line.rstrip(), start)}"
                for number, line in enumerate(text.split("\n"), 1)
                if (start := fold(line).find(query)) >= 0
            )
            yield from _capped(list(islice(lines, MAX_LINES_OF_A_FILE + 1)), MAX_LINES_OF_A_FILE, f"lines of {path}")


def _around(line: str, position: int) -> str:
    start = max(0, min(position - _LINE_CHARS // 2, len(line) - _LINE_CHARS))
    end = start + _LINE_CHARS
    return f"{'…' * (start > 0)}{line[start:end]}{'…' * (end < len(line))}"


def _capped(found: list[str], limit: int, what: str) -> list[str]:
    return found if len(found) <= limit else [*found[:limit], f"[More {what} match. Use a longer query.]"]
