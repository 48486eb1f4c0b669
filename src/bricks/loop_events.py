"""One loop's own view of its run, projected from the RunEvents."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from runtime.cost.usage import Usage
from runtime.journal.events import (
    ApprovalRequested,
    ModelFinish,
    ModelStart,
    RunEvent,
    RunFinish,
    ToolCalled,
    ToolError,
    ToolResult,
)


class LoopEvent(BaseModel):
    """Something that one loop did. Fields that do not apply to its `type` are `None`."""

    model_config = ConfigDict(defer_build=True)

    type: Literal[
        "step-start",
        "step-finish",
        "tool-call-start",
        "tool-call-approval-required",
        "tool-call-denied",
        "tool-call-finish",
        "loop-finish",
        "error",
    ]
    step_index: int
    text: str | None = None
    usage: Usage | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    input: dict[str, Any] | None = None
    output: Any = None
    error: str | None = None
    status: str | None = None


LoopObserver = Callable[[LoopEvent], object]


class LoopWatcher:
    """An observer of RunEvents that hands on those of one invocation as LoopEvents."""

    def __init__(self, observer: LoopObserver, call_id: str, steps: int) -> None:
        self.__qualname__ = getattr(observer, "__qualname__", "on_event")
        self._observer = observer
        self._call_id = call_id
        self._started = steps

    def __call__(self, event: RunEvent) -> object:
        fields = self._project(event) if event.call_id == self._call_id else None
        return fields and self._observer(LoopEvent(step_index=max(self._started - 1, 0), **fields))

    def _project(self, event: RunEvent) -> dict[str, Any] | None:
        def view(type: str, *names: str) -> dict[str, Any]:
            return {"type": type} | {name: getattr(event, name) for name in names}

        call = ("tool_call_id", "tool_name")
        match event:
            case ModelStart() if event.step_index >= self._started:  # not for a retry
                self._started = event.step_index + 1
                return view("step-start")
            case ModelFinish():
                return view("step-finish", "usage") | {"text": event.message.text}
            case ToolCalled():
                return view("tool-call-start", *call, "input")
            case ApprovalRequested():
                return view("tool-call-approval-required", *call, "input")
            case ToolError():
                return view("tool-call-denied" if event.reason == "denied" else "tool-call-finish", *call, "error")
            case ToolResult():
                return view("tool-call-finish", *call, "output")
            case RunFinish():
                return view("error" if event.error else "loop-finish", "status", "output", "error")
        return None
