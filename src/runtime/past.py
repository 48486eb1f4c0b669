"""What an invocation had already done when it was resumed. Each fact is handed out once, in its order."""

from __future__ import annotations

import json
from collections import Counter, defaultdict, deque
from typing import Any

from runtime.events import AppEvent, RunFinish, RunStart, StructureDecided, StructureHop, ToolEvent
from runtime.records import Record

_Key = tuple[str | None, ...]


class Past:
    """An index over one record, which lets code that restarts from its top skip what it did before."""

    def __init__(self, record: Record | None = None) -> None:
        self._children: dict[_Key, deque[Record]] = defaultdict(deque)
        self._decisions: dict[str, deque[StructureDecided]] = defaultdict(deque)
        self._emitted: Counter[_Key] = Counter()
        self._tool_events: dict[str, list[ToolEvent]] = defaultdict(list)
        self._last_failure = 0
        if record is None:
            return
        for child in record.children:
            start = child.start
            assert isinstance(start, RunStart)
            self._children[_child_key(start.tool_call_id, start.key, start.brick_name, start.input)].append(child)
        for event in record.events:
            if isinstance(event, ToolEvent):
                self._tool_events[event.tool_call_id].append(event)
            elif type(event) is StructureDecided:
                self._decisions[event.source].append(event)
            elif type(event) is StructureHop:
                self._emitted[event.source, event.target] += 1
            elif type(event) is AppEvent:
                self._emitted[event.tool_call_id, event.name, _fingerprint(event.data)] += 1
            elif type(event) is RunFinish and event.error and not event.halted:
                self._last_failure = event.seq

    def take_child(self, tool_call_id: str | None, key: str | None, name: str, input: Any) -> Record | None:
        records = self._children.get(_child_key(tool_call_id, key, name, input))
        return records.popleft() if records else None

    def take_tool_events(self, tool_call_id: str) -> list[ToolEvent]:
        return self._tool_events.pop(tool_call_id, [])

    def take_decision(self, source: str) -> StructureDecided | None:
        decisions = self._decisions.get(source)
        return decisions.popleft() if decisions else None

    def take_hop(self, source: str, target: str) -> bool:
        return self._take((source, target))

    def take_app_event(self, tool_call_id: str | None, name: str, data: Any) -> bool:
        return bool(self._emitted) and self._take((tool_call_id, name, _fingerprint(data)))

    def survived(self, failure: RunFinish) -> bool:
        """Whether this invocation went on after a child's `failure`, which it then has to meet again."""
        return self._last_failure < failure.seq

    def _take(self, key: _Key) -> bool:
        if not self._emitted.get(key):
            return False
        self._emitted[key] -= 1
        return True


NO_PAST = Past()


def _child_key(tool_call_id: str | None, key: str | None, name: str, input: Any) -> _Key:
    return (key, name) if key is not None else (tool_call_id, name, _fingerprint(input))


def _fingerprint(data: Any) -> str:
    return json.dumps(data, sort_keys=True)
