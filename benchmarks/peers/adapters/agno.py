"""Agno. It is made durable by `checkpoint="tool-batch"`."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from agno.agent import Agent
from agno.metrics import MessageMetrics
from agno.models.base import Model
from agno.models.message import Message
from agno.models.response import ModelResponse

from benchmarks.peers.script import PROMPT, TOKENS, TOKENS_IN, TOKENS_OUT, Result, Run, Script, gathered


@dataclass
class ScriptedModel(Model):
    id: str = "scripted"
    script: Any = None

    async def ainvoke(self, messages: list[Message], **kwargs: Any) -> ModelResponse:
        last = messages[-1]
        reply = await self.script.reply(last.content if last.role == "tool" else None)
        usage = MessageMetrics(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT, total_tokens=TOKENS)
        if isinstance(reply, str):
            return ModelResponse(role="assistant", content=reply, response_usage=usage)
        function = {"name": reply.name, "arguments": json.dumps(reply.args)}
        calls = [{"id": reply.id, "type": "function", "function": function}]
        return ModelResponse(role="assistant", tool_calls=calls, response_usage=usage)

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    invoke = invoke_stream = ainvoke_stream = _parse_provider_response = _parse_provider_response_delta = _unused


def _agent(script: Script, **options: Any) -> Agent:
    model = ScriptedModel(script=script)
    return Agent(id="agent", name="agent", model=model, tools=script.tools() or None, telemetry=False, **options)


async def _run(agent: Agent, **options: Any) -> Result:
    output = await agent.arun(PROMPT, **options)
    return Result(output.content, output.metrics.total_tokens)


def loop(script: Script) -> Run:
    agent = _agent(script)
    return lambda: _run(agent)


def fan_out(script: Script, width: int) -> Run:
    return gathered([loop(script) for _ in range(width)])


@asynccontextmanager
async def durable(script: Script, db: Path, variant: str) -> AsyncIterator[Run]:
    """The variant `sync` is SqliteDb, which blocks the event loop, and `async` is AsyncSqliteDb."""
    from agno.db.sqlite import AsyncSqliteDb, SqliteDb

    store = (AsyncSqliteDb if variant == "async" else SqliteDb)(db_file=str(db))
    agent = _agent(script, db=store, checkpoint="tool-batch")
    try:
        yield lambda: _run(agent, session_id=uuid4().hex)
    finally:
        if variant == "async":
            await store.db_engine.dispose()
