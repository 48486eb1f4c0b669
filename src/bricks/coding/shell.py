"""Runs commands: no shell, no keys, a time-out, and capped output."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, NamedTuple

import anyio
import anyio.to_thread

from bricks.coding.errors import ActionError
from runtime import ConfigError

TIMEOUT_SECONDS = 120

# Names are let in rather than kept out, since a key can have any name.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "TMPDIR", "LANG", "LANGUAGE", "LC_*", "XDG_*_HOME"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "LD_LIBRARY_PATH", "SSL_CERT_FILE"),
    *("NODE_PATH", "GOPATH", "GOROOT", "JAVA_HOME", "CARGO_HOME", "RUSTUP_HOME", "CC", "CXX", "CI", "NO_COLOR"),
    *("SYSTEMROOT", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
)
_LAST_OUTPUT_SECONDS = 2
"""How long to wait for the pipe to close. A process that has left the group may hold it for ever."""


class CommandResult(NamedTuple):
    """`exit_code` is None if the command timed out. `output` is its standard output and error together."""

    exit_code: int | None
    output: str


class Shell:
    """Runs each command in a process group of its own, which ends with it.

    Args:
        timeout: Seconds for one command.
        max_output: Bytes of output to keep, half from the start and half from the end.
        env: Names of further environment variables that commands inherit.
    """

    def __init__(self, *, timeout: float = TIMEOUT_SECONDS, max_output: int = 30_000, env: Iterable[str] = ()) -> None:
        if not timeout > 0:
            raise ConfigError(f"A command's time-out must be a positive number of seconds, not {timeout!r}.")
        if max_output < 2:
            raise ConfigError(f"max_output must be a number of bytes, at least 2, not {max_output!r}.")
        self.timeout = timeout
        self.max_output = max_output
        self.env = (env,) if isinstance(env, str) else tuple(env)
        if any("=" in name for name in self.env):
            raise ConfigError("Give only the name of an environment variable to pass on, and set its value outside.")

    async def run(self, command: Sequence[str], folder: Path) -> CommandResult:
        """Run `command` in `folder`, until it ends or times out."""
        process = self._start(command, folder)
        output = _Output(self.max_output)
        reader = threading.Thread(target=output.read, args=(process.stdout,), name="bricks-command", daemon=True)
        try:
            reader.start()
            with anyio.move_on_after(self.timeout):
                while process.poll() is None:  # not the end of the pipe, which a child may keep open
                    await anyio.sleep(0.01)
            exit_code = process.poll()
        finally:
            _end_group(process)
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(process.wait)
                await anyio.to_thread.run_sync(reader.join, _LAST_OUTPUT_SECONDS)
        return CommandResult(exit_code, output.text())

    def _start(self, command: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in self.env or any(fnmatchcase(name, pattern) for pattern in _INHERITED)
        }
        try:
            return subprocess.Popen(
                command,
                bufsize=0,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except FileNotFoundError:
            remedy = 'Give one word an item, as in ["ls", "-l"].' if " " in command[0] else "Check its name."
            raise ActionError(f"There is no command {command[0]!r:.200}. {remedy} No shell is used.") from None
        except (OSError, ValueError) as error:
            raise ActionError(f"{command[0]!r:.200} cannot be run: {getattr(error, 'strerror', error)}.") from None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # nothing is left of it
            os.killpg(process.pid, signal.SIGKILL)


class _Output:
    """The start and the end of a stream of any length."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = b""
        self._size = 0

    def read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(65536):
                kept = self._kept + chunk
                self._kept = kept[: self._half] + kept[self._half :][-self._half :]
                self._size += len(chunk)

    def text(self) -> str:
        kept = self._kept
        if (left_out := self._size - len(kept)) > 0:
            kept = kept[: self._half] + f"\n[{left_out:,} bytes left out]\n".encode() + kept[self._half :]
        return kept.decode(errors="replace")
