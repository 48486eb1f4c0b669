"""Small workspaces and scripted coding agents."""

import json
import os
import stat
import sys
from pathlib import Path

from bricks.coding import AgentEnv, Permissions, Workspace, run_agent
from bricks.testing import ScriptedProvider, call

BROKEN = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "pytest.ini": "[pytest]\n",
}
FIX = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
# Without the plug-ins that happen to be installed, and without byte code that a patch of the same size leaves valid.
PYTEST = [sys.executable, "-B", "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "no:cacheprovider"]


def make(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def snapshot(folder):
    """Every entry's mode, and each ordinary file's bytes."""
    paths = [Path(base, name) for base, folders, files in os.walk(folder) for name in folders + files]
    modes = {path: path.lstat().st_mode for path in paths}
    return {path: (mode, stat.S_ISREG(mode) and path.read_bytes()) for path, mode in modes.items()}


def patch(diff):
    return call("patch", diff=diff)


def new_file(path, line="new"):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def python(code):
    return call("shell", command=[sys.executable, "-c", code])


def in_turn(*replies):
    """A model that gives these replies and then says `done`. It keeps no state, so it resumes."""
    return ScriptedProvider(
        lambda request: [*replies, "done"][sum(message.role == "assistant" for message in request.messages)]
    )


class Sink(list):
    def emit(self, event):
        self.append(event)

    def types(self, *, llm=False):
        return [each.type.removeprefix("agent.") for each in self if llm or getattr(each, "kind", None) != "llm"]

    def one(self, type):
        (event,) = (each for each in self if each.type == f"agent.{type}" and getattr(each, "kind", None) != "llm")
        return event


def env_for(folder, *replies, **parts):
    """By default it applies patches and approves everything."""
    defaults = {"permissions": Permissions(apply=True), "approvals": lambda request: True}
    return AgentEnv(**{"fs": Workspace(folder), "llm": in_turn(*replies), **defaults, **parts})


async def answers(folder, *replies, **parts):
    """The tool messages that the model gets for these replies."""
    result = await run_agent("the goal", env_for(folder, *replies, **parts))
    assert result.output == "done"
    return [message for message in result.messages if message.role == "tool"]


async def output_of(folder, reply, **parts):
    (message,) = await answers(folder, reply, **parts)
    assert not message.is_error, message.text
    return json.loads(message.text) if message.tool_name in ("shell", "patch", "exists") else message.text


async def error_of(folder, reply, **parts):
    """The error that the model gets, once it is checked that nothing in or beside the workspace changed."""
    before = snapshot(folder.parent)
    (message,) = await answers(folder, reply, **parts)
    assert message.is_error, message.text
    assert snapshot(folder.parent) == before
    return message.text
