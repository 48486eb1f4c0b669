"""Turns a diff into the new contents of files, and writes them all or none."""

from __future__ import annotations

import threading
from hashlib import sha256
from pathlib import PurePosixPath

from pydantic import BaseModel

from bricks.coding.diffs import FileDiff, parse_diff, write_diff
from bricks.coding.errors import ActionError
from bricks.coding.hunks import patched
from bricks.coding.workspace import Content, Workspace

MAX_CHANGED_BYTES = 8 * 2**20

_writing = threading.Lock()


class Change(BaseModel):
    """What a patch makes of one file."""

    path: str
    before: str | None
    """The SHA-256 of what it holds now, or None if it does not exist."""
    after: str | None
    """Its new bytes, one to a character so that any encoding survives JSON. None deletes it."""
    executable: bool | None = None

    def _content(self) -> Content | None:
        """What to write, or None to delete the file."""
        return None if self.after is None else Content(self.after.encode("latin-1"), self.executable)


class Plan(BaseModel):
    """A patch that is known to apply. It is stored before any file is written, so a resume can tell what is left."""

    changes: list[Change]
    diff: str
    """With true line numbers and counts."""


class Patcher:
    """Applies unified diffs with git. Only the `fs` that it is given touches the workspace."""

    def paths(self, diff: str) -> list[str]:
        """Every path that `diff` reads or writes, as it spells them."""
        return list(dict.fromkeys(path for file in parse_diff(diff) for path in file.paths))

    def plan(self, diff: str, fs: Workspace) -> Plan:
        """Work out what `diff` does, and write nothing. Raises `ActionError` if any of it does not apply."""
        files = _Files(fs)
        text = "".join(files.patch(file) for file in parse_diff(diff))
        if not (changes := files.changes()):
            raise ActionError("The patch changes nothing. Mark removed lines with '-' and added ones with '+'.")
        return Plan(changes=changes, diff=text)

    def apply(self, plan: Plan, fs: Workspace) -> None:
        """Write what of `plan` is not written yet. Doing so twice is the same as doing so once."""
        with _writing:
            contents = {}
            for change in plan.changes:
                now, content = _digest(_read(fs, change.path)), change._content()
                if now == change.before:
                    contents[change.path] = content
                elif now != _digest(content and content.data):
                    raise ActionError(f"Something else has changed {change.path}. Read the files, and patch again.")
            fs.write(contents)


class _Files:
    """The workspace as a patch leaves it so far, for a patch may come back to a file."""

    def __init__(self, fs: Workspace) -> None:
        self._fs = fs
        self._before: dict[str, bytes | None] = {}
        self._after: dict[str, Content | None] = {}

    def patch(self, file: FileDiff) -> str:
        """Apply one file's part, and return it as a proper diff."""
        if file.old and file.old != file.new:
            self._refuse_link(file.old)
        file.old, file.new = (None if path is None else self._fs.resolve(path) for path in (file.old, file.new))
        if file.old and self._get(file.old) is None:
            raise ActionError(f"{file.old} does not exist. To create it, start with '--- /dev/null'.")
        if file.new and file.new != file.old and self._get(file.new) is not None:
            raise ActionError(f"{file.new} exists already. Read it, and patch it with '--- a/{file.new}'.")
        before = (file.old and self._get(file.old)) or b""
        after = patched(before, file)
        was_executable = bool(file.old and self._before[file.old] is not None and self._fs.is_executable(file.old))
        if file.old != file.new and was_executable and file.executable is None:
            file.executable = True
        if file.new is None and after:
            raise ActionError(f"The patch deletes {file.old} but does not remove all its lines. Read it again.")
        if file.old:
            self._after[file.old] = None
        if file.new:
            self._after[file.new] = Content(after, file.executable)
        if sum(len(each.data) for each in self._after.values() if each) > MAX_CHANGED_BYTES:
            raise ActionError(f"The patch's files are over {MAX_CHANGED_BYTES:,} bytes in all. Split it into several.")
        return write_diff(file, before, after, was_executable).decode(errors="replace")

    def changes(self) -> list[Change]:
        return [
            Change(
                path=path,
                before=_digest(self._before[path]),
                after=None if content is None else content.data.decode("latin-1"),
                executable=None if content is None else content.executable,
            )
            for path, content in self._after.items()
            if content != (None if (before := self._before[path]) is None else Content(before))
        ]

    def _refuse_link(self, path: str) -> None:
        """Paths are followed through links, so it is the target that would be removed."""
        given, target = PurePosixPath(path), self._fs.resolve(path)
        if PurePosixPath(target) != PurePosixPath(self._fs.resolve(str(given.parent)), given.name):
            raise ActionError(f"{path} is a link to {target}. Use a command to remove or rename a link.")

    def _get(self, path: str) -> bytes | None:
        if path in self._after:
            return None if (content := self._after[path]) is None else content.data
        if path not in self._before:
            self._before[path] = _read(self._fs, path)
        return self._before[path]


def _read(fs: Workspace, path: str) -> bytes | None:
    return fs.read(path) if fs.exists(path) else None


def _digest(data: bytes | None) -> str | None:
    return None if data is None else sha256(data).hexdigest()
