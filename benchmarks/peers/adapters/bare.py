"""No framework: a plain asyncio loop, without validation, events or pricing."""

import json
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

from benchmarks.peers.script import PROMPT, TOKENS, Result, Run, Script, gathered


def loop(script: Script, save: Callable[[list[dict]], None] | None = None) -> Run:
    tools = {tool.__name__: tool for tool in script.tools()}

    async def run() -> Result:
        history = [{"role": "user", "content": PROMPT}]
        while True:
            last = history[-1]
            reply = await script.reply(last["content"] if last["role"] == "tool" else None)
            step = [{"role": "assistant", "content": reply, "tokens": TOKENS}]
            if not isinstance(reply, str):
                arguments = json.loads(json.dumps(reply.args))
                step.append({"role": "tool", "content": await tools[reply.name](**arguments)})
            history += step
            if save:
                save(step)
            if isinstance(reply, str):
                return Result(reply, sum(message.get("tokens", 0) for message in history))

    return run


def fan_out(script: Script, width: int) -> Run:
    return gathered([loop(script) for _ in range(width)])


@asynccontextmanager
async def durable(script: Script, db: Path, variant: str) -> AsyncIterator[Run]:
    """One insert and one commit a step."""
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE steps (body)")
        yield loop(script, lambda step: connection.execute("INSERT INTO steps VALUES (?)", [json.dumps(step)]))
