"""A Script behind the Chat Completions API, on loopback and in a process of its own.

It speaks only as much HTTP as the benchmark needs, so that the client is the slower side.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from http.client import HTTPConnection

from benchmarks.peers.script import TOKENS_IN, TOKENS_OUT, Result, Script

HOST = "127.0.0.1"
USAGE = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT}


@dataclass
class ServedScript(Script):
    """A Script whose model calls are answered and counted by the server."""

    port: int = 0

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    def prove_done(self, result: Result, runs: int) -> None:
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("POST", "/calls")
            self.model_calls = int(connection.getresponse().read())
        super().prove_done(result, runs)


@contextmanager
def served(script: Script) -> Iterator[ServedScript]:
    command = [sys.executable, "-m", __name__, json.dumps(asdict(script))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield ServedScript(**asdict(script), port=int(server.stdout.readline()))


async def _completion(script: Script, request: dict) -> tuple[str, str]:
    """The reply's content type and body. Only text is streamed, a word to an event."""
    last = request["messages"][-1]
    reply = await script.reply(last["content"] if last["role"] == "tool" else None)
    if request.get("stream"):
        chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in re.findall(r"\s*\S+", reply)]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE})
        return "text/event-stream", "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    if isinstance(reply, str):
        message, reason = {"content": reply}, "stop"
    else:
        function = {"name": reply.name, "arguments": json.dumps(reply.args)}
        message, reason = {"tool_calls": [{"id": reply.id, "type": "function", "function": function}]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return "application/json", json.dumps({"choices": [choice], "usage": USAGE})


async def _converse(script: Script, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            request = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if head.startswith(b"post /calls "):
                kind, body, script.model_calls = "text/plain", str(script.model_calls), 0
            else:
                kind, body = await _completion(script, json.loads(request))
            headers = f"content-type: {kind}\r\ncontent-length: {len(body)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode())
            await writer.drain()


async def _serve(script: Script) -> None:
    server = await asyncio.start_server(partial(_converse, script), HOST, 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # the pipe closes when the client is done, however it ends
    server.close()


if __name__ == "__main__":
    asyncio.run(_serve(Script(**json.loads(sys.argv[1]))))
