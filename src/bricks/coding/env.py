"""What the agent works with."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bricks import Model, Settings
from bricks.coding.events import AnyAgentEvent, EventSink, Mode
from bricks.coding.patches import Patcher
from bricks.coding.permissions import Action, Answer, Permissions
from bricks.coding.shell import Shell
from bricks.coding.workspace import Workspace
from bricks.providers import Provider
from runtime import ApprovalRequest, ConfigError, Decision

Approvals = Callable[[ApprovalRequest], Decision | Awaitable[Decision | None] | None]
Models = str | Model | Provider | Sequence[str | Model | Provider]


@dataclass(frozen=True, init=False)
class AgentEnv:
    """The agent's capabilities. To replace one, pass a subclass, or any object with the same public members.

    Args:
        fs: A Workspace, or its folder.
        llm: As a Brick's `model`. Left out, it is `BRICKS_MODEL`.
        settings: As a Brick's, such as `{"max_output_tokens": 32_000}`.
        permissions: A function stands for `Permissions(rule=function)`, so patches are only proposed.
        approvals: Answers the actions that the permissions ask about, like any `on_approval`.
        events: A function of the event, or an object with such a method `emit`.
    """

    fs: Workspace
    shell: Shell
    llm: Models | None
    settings: Settings | None
    patch: Patcher
    permissions: Permissions
    approvals: Approvals | None
    events: EventSink | None

    def __init__(
        self,
        *,
        fs: Workspace | str | os.PathLike[str] = ".",
        shell: Shell | None = None,
        llm: Models | None = None,
        settings: Settings | None = None,
        patch: Patcher | None = None,
        permissions: Permissions | Callable[[Action], Answer] | None = None,
        approvals: Approvals | None = None,
        events: EventSink | Callable[[AnyAgentEvent], object] | None = None,
    ) -> None:
        if isinstance(fs, (str, os.PathLike)):
            fs = Workspace(fs)
        if permissions is None or (callable(permissions) and not hasattr(permissions, "decide")):
            permissions = Permissions(rule=permissions)
        if callable(events) and not hasattr(events, "emit"):
            events = _Sink(events)
        vars(self).update(
            fs=_checked("fs", fs, "a Workspace or a folder's path", "root", "read"),
            shell=Shell() if shell is None else _checked("shell", shell, "a Shell", "run"),
            llm=llm,
            settings=settings,
            patch=Patcher() if patch is None else _checked("patch", patch, "a Patcher", "paths", "plan", "apply"),
            permissions=_checked("permissions", permissions, "a Permissions or a function", "apply", "decide"),
            approvals=approvals,
            events=None if events is None else _checked("events", events, "a function or a sink", "emit"),
        )

    @property
    def mode(self) -> Mode:
        """Whether patches are written, or only proposed."""
        return "apply" if self.permissions.apply else "propose"


@dataclass
class _Sink:
    emit: Callable[[AnyAgentEvent], object]


def _checked(name: str, given: Any, expected: str, *members: str) -> Any:
    if isinstance(given, type):
        raise ConfigError(f"{name} must be {expected}, not the class {given.__name__}. Call it to make one.")
    if missing := [each for each in members if not hasattr(given, each)]:
        raise ConfigError(f"{name} must be {expected}, not {given!r:.100}, which has no `{missing[0]}`.")
    return given
