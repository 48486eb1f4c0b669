"""What the agent works with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from bricks import Model
from bricks.coding.events import EventSink, Mode
from bricks.coding.patches import Patcher
from bricks.coding.permissions import Permissions
from bricks.coding.shell import Shell
from bricks.coding.workspace import Workspace
from bricks.providers import Provider
from runtime import ApprovalRequest, ConfigError, Decision

Approvals = Callable[[ApprovalRequest], Decision | Awaitable[Decision | None] | None]


@dataclass(frozen=True, kw_only=True)
class AgentEnv:
    """The agent's capabilities. To replace one, pass a subclass, or any object with the same public members."""

    fs: Workspace = field(default_factory=Workspace)
    shell: Shell = field(default_factory=Shell)
    llm: str | Model | Provider | Sequence[str | Model | Provider] | None = None
    """As a Brick's `model`. Left out, it is `BRICKS_MODEL`."""
    patch: Patcher = field(default_factory=Patcher)
    permissions: Permissions = field(default_factory=Permissions)
    approvals: Approvals | None = None
    """Answers the actions that the permissions ask about, like any `on_approval`."""
    events: EventSink | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.fs, "read"):
            raise ConfigError(f"fs must be a Workspace, as in fs=Workspace('my-repo'), not {self.fs!r:.100}.")
        if self.events is not None and not callable(getattr(self.events, "emit", None)):
            raise ConfigError(f"events must be an object with a method emit(event), not {self.events!r:.100}.")

    @property
    def mode(self) -> Mode:
        return "apply" if self.permissions.apply else "propose"
