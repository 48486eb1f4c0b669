"""Reads a unified diff as models write one, and writes one as git does."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field

from bricks.coding.errors import ActionError
from bricks.coding.git import make_hunks

MAX_DIFF_CHARS = 2_000_000
MAX_FILES = 200

_NOTHING = "/dev/null"
_FORMAT = "Each file needs the lines '--- a/PATH' and '+++ b/PATH', and then hunks that start with '@@ -1,3 +1,4 @@'."
_MODES = {"100644": False, "100755": True}


@dataclass
class Hunk:
    start: int | None
    """The line of the old file that its header names, which is only a hint. Its counts are not even that."""
    lines: list[str] = field(default_factory=list)
    """Each starts with a space, `-` or `+`."""

    @property
    def old_lines(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new_lines(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]

    @property
    def growth(self) -> int:
        return len(self.new_lines) - len(self.old_lines)


@dataclass
class FileDiff:
    """`old` is None for a new file, and `new` for a deleted one."""

    old: str | None = None
    new: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    is_rename: bool = False
    executable: bool | None = None
    ends_in_newline: bool | None = None
    """None if the diff does not say."""

    @property
    def paths(self) -> list[str]:
        return [path for path in dict.fromkeys((self.old, self.new)) if path is not None]


def parse_diff(diff: str) -> list[FileDiff]:
    """Raises `ActionError` rather than leave out a line that may have been meant as a change."""
    if len(diff) > MAX_DIFF_CHARS:
        raise ActionError(f"The patch is over {MAX_DIFF_CHARS:,} characters long. Split it into several.")
    if re.search("[\0\ud800-\udfff]", diff):
        raise ActionError("The patch holds characters that are not text. Only text can be patched.")
    lines = diff.replace("\r\n", "\n").rstrip("\n").removesuffix("\n```").split("\n")
    starts = _file_starts(lines)
    if not starts or any(line.startswith("@@") for line in lines[: starts[0]]):
        raise ActionError(f"This is not a unified diff. {_FORMAT}")
    if len(starts) > MAX_FILES:
        raise ActionError(f"The patch has {len(starts):,} files, and the limit is {MAX_FILES}. Split it into several.")
    return [_parse_file(lines[start:end]) for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)]


def _file_starts(lines: list[str]) -> list[int]:
    """A file starts at git's header, or at its two names unless they belong to that header."""
    starts, header = [], ""
    for index, line in enumerate(lines):
        if line.startswith("diff --git "):
            starts.append(index)
            header = line
        # A removed "-- comment" and an added "++ x" look like names too, but no hunk's header follows them.
        elif line.startswith("--- ") and re.match(r"\+\+\+ .*\n@@", "\n".join(lines[index + 1 : index + 3])):
            old, new = (each[4:].partition("\t")[0].strip() for each in lines[index : index + 2])
            if not (header.startswith(f"diff --git {old} ") or header.endswith(f" {new}")):
                starts.append(index)
            header = ""
    return starts


def _parse_file(lines: list[str]) -> FileDiff:
    body = next((index for index, line in enumerate(lines) if line.startswith("@@")), len(lines))
    file = _parse_header(lines[:body])
    if not file.paths:
        raise ActionError(f"The patch does not name a file at {lines[0]!r:.200}. {_FORMAT}")
    if file.old and file.new and not file.is_rename:
        file.old = file.new  # as in `diff -u app.py.orig app.py`
    # A bare blank line stands for one of the file's, except where it only sets hunks apart.
    for line in re.sub(r"(?<!\n)\n++(?=@@)", "\n", "\n".join(lines[body:])).rstrip("\n").split("\n"):
        if not line and not file.hunks:
            continue
        if line.startswith("@@"):
            number = re.match(r"@@ *-(\d{1,9})", line)
            file.hunks.append(Hunk(int(number[1]) if number else None))
        elif line.startswith("\\") and file.hunks[-1].lines:
            file.ends_in_newline = file.hunks[-1].lines[-1][0] == "-" and file.ends_in_newline is not False
        elif line[:1] in ("", " ", "-", "+"):
            file.hunks[-1].lines.append(line or ("+" if file.old is None else "-" if file.new is None else " "))
        else:
            raise ActionError(f"In a hunk each line starts with a space, '-' or '+'. This one does not: {line!r:.200}")
    file.hunks = [hunk for hunk in file.hunks if any(line[0] != " " for line in hunk.lines)]
    return file


def _parse_header(lines: list[str]) -> FileDiff:
    file = FileDiff()
    for line in lines:
        if same := re.fullmatch(r'diff --git (("?)a/(.{1,1000})\2) \2b/\3\2', line):
            file.old = file.new = _path(same[1], "a/")
        elif line.startswith("--- "):
            file.old = _path(line[4:], "a/")
        elif line.startswith("+++ "):
            file.new = _path(line[4:], "b/")
        elif line.startswith("rename from "):
            file.old, file.is_rename = _path(line.removeprefix("rename from ")), True
        elif line.startswith("rename to "):
            file.new = _path(line.removeprefix("rename to "))
        elif line.startswith("deleted file mode "):
            file.new = None
        elif mode := re.fullmatch(r"new (file )?mode (\d+)", line):
            if mode[2] not in _MODES:
                raise ActionError(f"A patch makes ordinary files only, with the mode 100644 or 100755: {line:.100}")
            file.old, file.executable = None if mode[1] else file.old, _MODES[mode[2]]
        elif line.startswith(("GIT binary patch", "Binary files ", "copy from ")):
            raise ActionError(f"A patch cannot copy files or change binary ones. Use a command for: {line:.200}")
        elif line.startswith(("+", "-")):
            raise ActionError(f"The line {line!r:.200} is in no hunk. {_FORMAT}")
    return file


def _path(text: str, prefix: str = "") -> str | None:
    text = text.partition("\t")[0].strip()
    if len(text) > 1 and text[0] == text[-1] == '"':  # git quotes unusual names as C does
        text = re.sub(
            rb"\\([0-3][0-7]{2}|[\\\"tn])",
            lambda escape: codecs.decode(escape[0], "unicode_escape").encode("latin-1"),
            text[1:-1].encode(),
        ).decode(errors="replace")
    return None if text == _NOTHING else text.removeprefix(prefix)


def write_diff(file: FileDiff, before: bytes, after: bytes, was_executable: bool) -> bytes:
    """The change to one file as a diff that `git apply` takes. It is empty if nothing changes."""
    mode, old_mode = ("100755" if each else "100644" for each in (file.executable, was_executable))
    old, new = _quoted(f"a/{file.old or file.new}"), _quoted(f"b/{file.new or file.old}")
    lines = []
    if file.old is None or file.new is None:
        lines.append(f"deleted file mode {old_mode}\n" if file.old else f"new file mode {mode}\n")
    elif file.executable not in (None, was_executable):
        lines.append(f"old mode {old_mode}\nnew mode {mode}\n")
    if file.old and file.new and file.old != file.new:
        lines.append(f"rename from {_quoted(file.old)}\nrename to {_quoted(file.new)}\n")
    if before != after:
        lines.append(f"--- {old if file.old else _NOTHING}\n+++ {new if file.new else _NOTHING}\n")
    if not lines:
        return b""
    header = "".join([f"diff --git {old} {new}\n", *lines]).encode(errors="surrogateescape")
    return header + (make_hunks(before, after) if before != after else b"")


def _quoted(path: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'
