"""Pydantic AI. It is made durable by DBOS."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage, UsageLimits

from benchmarks.peers.script import PROMPT, TOKENS_IN, TOKENS_OUT, Result, Run, Script, gathered

NO_LIMIT = UsageLimits(request_limit=None)


class ScriptedModel(Model):
    """Named after a model in the bundled price table, so that pricing runs as in real use."""

    model_name = "gpt-4o"
    system = "openai"

    def __init__(self, script: Script) -> None:
        super().__init__()
        self.script = script

    async def request(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        last = messages[-1].parts[-1]
        reply = await self.script.reply(last.content if isinstance(last, ToolReturnPart) else None)
        part = TextPart(reply) if isinstance(reply, str) else ToolCallPart(reply.name, reply.args, reply.id)
        usage = RequestUsage(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
        return ModelResponse([part], usage=usage, model_name=self.model_name, provider_name=self.system)


async def _run(agent: Agent) -> Result:
    result = await agent.run(PROMPT, usage_limits=NO_LIMIT)
    return Result(result.output, result.usage.total_tokens)


def loop(script: Script) -> Run:
    agent = Agent(ScriptedModel(script), name="agent", tools=script.tools())
    return lambda: _run(agent)


def fan_out(script: Script, width: int) -> Run:
    return gathered([loop(script) for _ in range(width)])


@asynccontextmanager
async def durable(script: Script, db: Path, variant: str) -> AsyncIterator[Run]:
    """Tools are DBOS steps. The variant `WAL` puts the file in that mode first, which DBOS does not."""
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    if variant == "WAL":
        with closing(sqlite3.connect(db)) as setup:
            setup.execute("PRAGMA journal_mode = WAL")
    quiet = {"enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{db}", "application_version": "1", **quiet})
    tools = [DBOS.step()(each) for each in script.tools()]
    agent = Agent(ScriptedModel(script), name="agent", tools=tools, capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def run() -> Result:
        return await _run(agent)

    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()
