"""The five tools that the model gets, each behind the workspace's bounds and the permissions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from weakref import WeakValueDictionary

import anyio
from anyio.to_thread import run_sync
from pydantic import Field

from bricks import Tool, tool
from bricks.coding.env import AgentEnv
from bricks.coding.errors import ActionError, PermissionDenied
from bricks.coding.patches import Plan
from bricks.coding.permissions import Action, Answer
from bricks.coding.search import search_files
from runtime import ConfigError, Context, FunctionNode

DENIED = "agent.permission.denied"
TIMED_OUT = "agent.tool.timeout"
PLAN_STEP = "plan_patch"
MAX_READ_CHARS = 200_000

LineNumber = Annotated[int, Field(ge=1)]


class Tools:
    """A tool's docstring is what the model is told of it."""

    def __init__(self, env: AgentEnv) -> None:
        self._env = env
        self._refusals: dict[tuple[str, str, str], list[ActionError]] = {}
        self._patching: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def all(self) -> list[Tool]:
        def make(function: Callable[..., Any], subject: str, *, idempotent: bool = True) -> Tool:
            async def gate(arguments: dict[str, Any], ctx: Context) -> bool:
                return await run_sync(self._needs_approval, function.__name__, arguments[subject], ctx)

            return tool(function, needs_approval=gate, idempotent=idempotent, result_trust="untrusted")

        return [
            make(self.read_file, "path"),
            make(self.exists, "path"),
            make(self.search, "query"),
            make(self.shell, "command", idempotent=False),
            make(self.patch, "diff"),
        ]

    def read_file(self, ctx: Context, path: str, start: LineNumber = 1, end: LineNumber | None = None) -> str:
        """Read a text file.

        Args:
            path: Relative to the workspace.
            start: The first line to read, for a file that is too long to read whole.
            end: The last line to read.
        """
        self._clear("read_file", path, ctx)
        fs = self._env.fs
        lines = fs.read(fs.resolve(path)).decode("utf-8-sig", errors="replace").replace("\r\n", "\n").split("\n")
        count = len(lines) - (not lines[-1])
        if start > max(count, 1) or (end is not None and end < start):
            raise ActionError(f"{path} has {count:,} lines. Give a start among them, and an end that is not before it.")
        text = "\n".join(lines[start - 1 : end])
        if len(text) > MAX_READ_CHARS:
            raise ActionError(
                f"{path} has {count:,} lines, too many to read at once: the limit is {MAX_READ_CHARS:,} characters. "
                "Give start and end, or use search."
            )
        return text

    def exists(self, ctx: Context, path: str) -> bool:
        """Tell whether a file or folder exists."""
        self._clear("exists", path, ctx)
        return self._env.fs.exists(self._env.fs.resolve(path))

    def search(self, ctx: Context, query: str) -> str:
        """Find the paths and the lines that hold some text, in all files that are not ignored.

        Args:
            query: Plain text, not a pattern. Case counts only if it has a capital. An empty one lists the files.
        """
        self._clear("search", query, ctx)
        return search_files(self._env.fs, query, lambda path: self._decide(Action("read_file", (path,))) == "allow")

    async def shell(self, ctx: Context, command: Annotated[list[str], Field(min_length=1)]) -> dict[str, Any]:
        """Run a program in the workspace, and get its exit code and output.

        Args:
            command: The program and its arguments, such as ["pytest", "-q"]. There is no shell: no pipes, no `cd`.
        """
        self._clear("shell", command, ctx)
        shell = self._env.shell
        exit_code, output = await shell.run(command, self._env.fs.root)
        if exit_code is None:
            ctx.emit(TIMED_OUT, {"kind": "shell", "seconds": shell.timeout})
            so_far = f" Its output so far:\n{output}" if output else ""
            raise ActionError(f"The command timed out after {shell.timeout:g} seconds, and was ended.{so_far}")
        return {"exit_code": exit_code, "output": output}

    async def patch(self, ctx: Context, diff: str) -> dict[str, Any]:
        """Change, create or delete files. The patch applies whole or not at all.

        Args:
            diff: A unified diff: '--- a/PATH' and '+++ b/PATH' (/dev/null for no file), then '@@' hunks with context.
        """
        env = self._env

        async def plan_patch(diff: str) -> Plan:
            return await run_sync(env.patch.plan, diff, env.fs)

        async with self._patching.setdefault(ctx.run_id, anyio.Lock()):  # one reply may patch a file twice
            self._clear("patch", diff, ctx)
            # As a step of the run, the plan is stored before any file is written, and a resume gets the same one.
            # The diff alone could not tell whether it has been applied: one that adds lines may fit again.
            plan: Plan = (await FunctionNode(plan_patch).run(diff)).output
            files = [change.path for change in plan.changes]
            if not env.permissions.apply:
                return {"status": "proposed", "files": files, "diff": plan.diff}
            self._check_unmoved(files, ctx)
            await run_sync(env.patch.apply, plan, env.fs)
        return {"status": "applied", "files": files}

    # Permissions

    def _needs_approval(self, kind: str, subject: Any, ctx: Context) -> bool:
        """Nobody is asked about an action that is bound to fail. Its tool fails for the reason found here.

        The tool cannot be left to find that reason again: if it were gone by then, it would run unapproved.
        """
        try:
            is_gated = self._permission(kind, subject) == "ask"
            if is_gated and kind == "patch":
                self._env.patch.plan(subject, self._env.fs)
        except ActionError as refusal:
            self._refusals.setdefault((ctx.run_id, kind, repr(subject)), []).append(refusal)
            return False
        return is_gated

    def _clear(self, kind: str, subject: Any, ctx: Context) -> None:
        """Raise unless the action may go ahead. An approval may have edited it, and files may have moved since."""
        with _reporting_denial(kind, ctx):
            key = ctx.run_id, kind, repr(subject)
            if refusals := self._refusals.pop(key, None):
                if refusals[1:]:
                    self._refusals[key] = refusals[1:]
                raise refusals[0]
            self._permission(kind, subject)

    def _check_unmoved(self, files: list[str], ctx: Context) -> None:
        """A stored plan may be days old, and a folder may have become a link."""
        with _reporting_denial("patch", ctx):
            for path in files:
                if self._env.fs.resolve(path) != path:
                    raise PermissionDenied(f"{path} has become a link. Read the files, and patch again.")

    def _permission(self, kind: Any, subject: Any) -> Answer:
        env = self._env
        given = env.patch.paths(subject) if kind == "patch" else [subject] if kind in ("read_file", "exists") else []
        paths = tuple(dict.fromkeys([*given, *map(env.fs.resolve, given)]))
        answer = self._decide(Action(kind, paths, tuple(subject) if kind == "shell" else ()))
        if answer == "deny":
            what = f"{kind} of {', '.join(given):.500}" if given else f"This use of {kind}"
            why = " Secrets and version control's own files are off limits by default." if given else ""
            raise PermissionDenied(f"{what} is not permitted.{why} Do without it, or tell the user.")
        return answer

    def _decide(self, action: Action) -> Answer:
        answer = self._env.permissions.decide(action)
        if answer not in ("allow", "deny", "ask"):
            raise ConfigError(f"permissions.decide must return 'allow', 'deny' or 'ask', not {answer!r:.100}.")
        return answer


@contextmanager
def _reporting_denial(kind: str, ctx: Context) -> Iterator[None]:
    try:
        yield
    except PermissionDenied as denial:
        ctx.emit(DENIED, {"kind": kind, "reason": str(denial)})
        raise
