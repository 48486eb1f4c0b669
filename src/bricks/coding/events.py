"""The agent's own events. Each is derived from one RunEvent, so the journal stays the only record."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict

from runtime import Usage

Mode = Literal["propose", "apply"]


class AgentEvent(BaseModel):
    """Something that the agent did. Its values are whole: only the command's streams compact them."""

    model_config = ConfigDict(defer_build=True)

    type: str
    run_id: str
    seq: int
    """That of the RunEvent which it comes from. Several may share one."""
    at: datetime
    path: str
    call_id: str
    """Tells apart agents that work in one run."""


class RunStarted(AgentEvent):
    """The agent starts, or carries on. Only the first start has the `goal`."""

    type: Literal["agent.run.started"] = "agent.run.started"
    mode: Mode
    workspace: str
    goal: Any = None
    resumed: bool = False


class RunCompleted(AgentEvent):
    """The agent ends. Unless the `phase` is `done`, it can be resumed."""

    type: Literal["agent.run.completed"] = "agent.run.completed"
    phase: Literal["done", "paused", "failed", "stopped", "cancelled"]
    steps: int
    """How often the model replied."""
    output: Any = None
    error: str | None = None


class ActionEvent(AgentEvent):
    """Any event about one action: a call of the model or of a tool."""

    action_id: str
    kind: str
    """`llm`, or the tool's name."""


class ActionStarted(ActionEvent):
    """An action begins. Permission and approval come after this."""

    type: Literal["agent.action.started"] = "agent.action.started"
    input: dict[str, Any]


class ActionCompleted(ActionEvent):
    """An action has its result. A command that exits with an error has completed too."""

    type: Literal["agent.action.completed"] = "agent.action.completed"
    output: Any = None
    duration_ms: float
    usage: Usage | None = None
    cost: Decimal | None = None
    """These two are a model call's, where they are known."""


class ActionFailed(ActionEvent):
    """An action ends without a result."""

    type: Literal["agent.action.failed"] = "agent.action.failed"
    error: str
    reason: Literal["exception", "invalid", "timeout", "denied"]
    duration_ms: float


class ObservationRecorded(ActionEvent):
    """What the agent carries on with: the action's output, or its error."""

    type: Literal["agent.observation.recorded"] = "agent.observation.recorded"
    ok: bool
    observation: Any = None


class ToolTimeout(ActionEvent):
    """A command ran out of time, and its process group was ended."""

    type: Literal["agent.tool.timeout"] = "agent.tool.timeout"
    seconds: float


class PermissionDenied(ActionEvent):
    """The workspace's bounds or the permissions forbid an action."""

    type: Literal["agent.permission.denied"] = "agent.permission.denied"
    reason: str


class ApprovalRequested(ActionEvent):
    """An action waits for a decision. It is `in_doubt` if it was cut off and may have had its effect."""

    type: Literal["agent.approval.requested"] = "agent.approval.requested"
    approval_id: str
    input: dict[str, Any]
    trust: Literal["trusted", "untrusted"]
    in_doubt: bool


class ApprovalResolved(ActionEvent):
    """Someone decided. `arguments` are those of an edit."""

    type: Literal["agent.approval.resolved"] = "agent.approval.resolved"
    approval_id: str
    decision: Literal["approved", "denied", "edited", "completed"]
    by: str | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None


class PatchApplied(ActionEvent):
    """A patch is written to these files."""

    type: Literal["agent.patch.applied"] = "agent.patch.applied"
    files: list[str]


AnyAgentEvent = (
    RunStarted
    | RunCompleted
    | ActionStarted
    | ActionCompleted
    | ActionFailed
    | ObservationRecorded
    | ToolTimeout
    | PermissionDenied
    | ApprovalRequested
    | ApprovalResolved
    | PatchApplied
)
"""For annotations: a type checker narrows it by `type`."""


class EventSink(Protocol):
    """`emit` may be async. If it raises, that is logged and ignored."""

    def emit(self, event: AnyAgentEvent, /) -> object: ...
