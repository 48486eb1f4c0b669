"""From RunEvents to the agent's events."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from logging import getLogger
from typing import Any

import runtime
from bricks.coding import events
from bricks.coding.env import AgentEnv
from bricks.coding.events import AnyAgentEvent, EventSink
from bricks.coding.tools import DENIED, PLAN_STEP, TIMED_OUT
from runtime import RunEvent

_logger = getLogger("bricks")
_SINK_RAISED = "The event sink raised, and was ignored."


class Translator:
    """Give it a coding Brick's RunEvents, in order."""

    def __init__(self, env: AgentEnv) -> None:
        self._env = env
        self._reasons: dict[tuple[str, str | None], str] = {}
        """For a tool call that has said why it is about to fail."""

    def translate(self, event: RunEvent) -> list[AnyAgentEvent]:
        if event.path.endswith(f"/{PLAN_STEP}"):
            return []
        head: dict[str, Any] = {name: getattr(event, name) for name in ("run_id", "seq", "at", "path", "call_id")}
        match event:
            case runtime.RunStart() | runtime.RunResume():
                head |= {"goal": event.input} if isinstance(event, runtime.RunStart) else {"resumed": True}
                return [events.RunStarted(**head, mode=self._env.mode, workspace=str(self._env.fs.root))]
            case runtime.RunFinish(status=phase, steps=steps, output=output, error=error):
                return [events.RunCompleted(**head, phase=phase, steps=steps, output=output, error=error)]
            case runtime.ModelStart() | runtime.ModelFinish() | runtime.ModelError():
                start = getattr(event, "start_seq", event.seq)
                return _of_model(event, head | {"action_id": f"llm-{start}", "kind": "llm"})
            case runtime.AppEvent(name=name, data=data, tool_call_id=id) if name in (DENIED, TIMED_OUT):
                self._reasons[event.run_id, id] = "denied" if name == DENIED else "timeout"
                told = events.PermissionDenied if name == DENIED else events.ToolTimeout
                return [told(**head, **data, action_id=id or "")]
        if (id := getattr(event, "tool_call_id", None)) and (tool := getattr(event, "tool_name", None)):
            return self._of_tool(event, head | {"action_id": id, "kind": tool})
        return []

    def _of_tool(self, event: RunEvent, head: dict[str, Any]) -> list[AnyAgentEvent]:
        reason = self._reasons.pop((event.run_id, head["action_id"]), None)
        match event:
            case runtime.ToolCalled():
                return [events.ActionStarted(**head, input=event.input)]
            case runtime.ApprovalRequested():
                asked = event.model_dump(include={"approval_id", "input", "trust"})
                return [events.ApprovalRequested(**head, **asked, in_doubt=event.kind == "in_doubt")]
            case runtime.ApprovalResolved():
                answer = event.model_dump(include={"approval_id", "decision", "by", "reason", "arguments"})
                return [events.ApprovalResolved(**head, **answer)]
            case runtime.ToolResult(tool_name="patch", output={"status": "applied", "files": files}):
                return [events.PatchApplied(**head, files=files), *_completed(head, event.output, event.duration_ms)]
            case runtime.ToolResult():
                return _completed(head, event.output, event.duration_ms)
            case runtime.ToolError():
                return _failed(head, event.error, reason or event.reason, event.duration_ms)
        return []


def _of_model(
    event: runtime.ModelStart | runtime.ModelFinish | runtime.ModelError, head: dict[str, Any]
) -> list[AnyAgentEvent]:
    if isinstance(event, runtime.ModelStart):
        return [events.ActionStarted(**head, input={"model": event.model, "step": event.step_index})]
    if isinstance(event, runtime.ModelError):
        return _failed(head, event.error, "exception", event.duration_ms)
    calls = [{"name": call.name, "input": call.input} for call in event.message.tool_calls]
    reply = {"text": event.message.text, "tool_calls": calls}
    return _completed(head, reply, event.duration_ms, usage=event.usage, cost=event.cost)


def _completed(head: dict[str, Any], output: Any, duration_ms: float, **bill: Any) -> list[AnyAgentEvent]:
    return [
        events.ActionCompleted(**head, output=output, duration_ms=duration_ms, **bill),
        events.ObservationRecorded(**head, ok=True, observation=output),
    ]


def _failed(head: dict[str, Any], error: str, reason: Any, duration_ms: float) -> list[AnyAgentEvent]:
    return [
        events.ActionFailed(**head, error=error, reason=reason, duration_ms=duration_ms),
        events.ObservationRecorded(**head, ok=False, observation=error),
    ]


def observer_for(env: AgentEnv, sink: EventSink) -> Callable[[RunEvent], Awaitable[None] | None]:
    """The runtime would ignore a sink that raises, but that would cost it the other events of the same RunEvent."""
    translator = Translator(env)

    def observe(event: RunEvent) -> Awaitable[None] | None:
        waiting = []
        for each in translator.translate(event):
            try:
                if isawaitable(outcome := sink.emit(each)):
                    waiting.append(outcome)
            except Exception:
                _logger.exception(_SINK_RAISED)
        return _await_all(waiting) if waiting else None

    return observe


async def _await_all(waiting: list[Awaitable[object]]) -> None:
    for outcome in waiting:
        try:
            await outcome
        except Exception:
            _logger.exception(_SINK_RAISED)
