"""Runs the real `bricks` command in a subprocess."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "runtime.cli"]
PATIENCE_SECONDS = 90


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def environment(extra=None):
    """Ours, without what would change how the command draws."""
    looks = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "PYTHONUNBUFFERED")
    kept = {name: value for name, value in os.environ.items() if name not in looks}
    return kept | {"PYTHONIOENCODING": "utf-8"} | (extra or {})


@contextmanager
def started(*arguments, cwd, env=None, **popen):
    """`bricks` in the background, with its output on pipes. It is killed if it outlives the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, env=environment(env), encoding="utf-8", **pipes | popen) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process, input=None):
    out, err = process.communicate(input, timeout=PATIENCE_SECONDS)
    return Ended(process.returncode, out, err)


def bricks(*arguments, cwd, env=None, input=None):
    """Run `bricks` to its end in the folder `cwd`, with `input` on a standard input that is no terminal."""
    with started(*arguments, cwd=cwd, env=env, stdin=subprocess.PIPE) as process:
        return ended(process, input)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
