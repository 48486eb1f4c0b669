"""CPU time of one model call with 200 messages of history and 5 tools, beside the `openai` SDK's.

    python benchmarks/provider_cpu.py

The server runs on loopback in another process, so its time is not counted. Our figure includes turning our messages
into the API's. The SDK is handed the very request that we built.
"""

import asyncio
import json
import multiprocessing
import statistics
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import openai

from bricks.providers import Anthropic, ModelRequest, OpenAIChat, OpenAIResponses, Schema
from runtime import Message, ToolCall

ROUNDS, CALLS, TARGET = 7, 40, 0.5
ANSWER = "It has shipped."
SAID = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
TOKENS = {"input_tokens": 9000, "output_tokens": 5}
REPLIES = {
    "/v1/chat/completions": {
        "choices": [{"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9000, "completion_tokens": 5},
    },
    "/v1/responses": {"status": "completed", "output": [SAID], "usage": TOKENS},
    "/v1/messages": {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn", "usage": TOKENS},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps(REPLIES[self.path]).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(ports):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()


def long_request():
    messages = []
    for order in range(50):
        call = ToolCall(name="tool_0", input={"order": order}, id=f"call_{order}")
        messages += [
            Message(role="user", text=f"Where is order {order}? " * 5),
            Message(role="assistant", tool_calls=(call,)),
            Message(role="tool", text="It left the warehouse on Monday. " * 5, tool_call_id=call.id),
            Message(role="assistant", text="It is on its way to you. " * 5),
        ]
    parameters = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
    tools = [Schema(f"tool_{index}", "Look up an order.", parameters) for index in range(5)]
    return ModelRequest("model", messages, instructions="Be brief.", tools=tools)


async def body_sent(api, url, request):
    sent = []

    async def keep(http_request):
        sent.append(json.loads(http_request.content))

    async with httpx2.AsyncClient(event_hooks={"request": [keep]}) as client:
        assert (await api(url, http_client=client).complete(request)).text == ANSWER
    return sent[0]


async def cpu_ms(*calls):
    """The median for each, taking turns so that a change in the machine's load falls on all."""
    rounds = [[] for _ in calls]
    for _ in range(1 + ROUNDS):
        for call, times in zip(calls, rounds, strict=True):
            start = time.process_time()
            for _ in range(CALLS):
                await call()
            times.append((time.process_time() - start) / CALLS * 1000)
    return [statistics.median(times[1:]) for times in rounds]


async def compare(api, create, url, request):
    provider, body = api(url, api_key="key"), await body_sent(api, url, request)
    ours, theirs = await cpu_ms(lambda: provider.complete(request), lambda: create(**body))
    print(f"{api.__name__:16} {ours:5.2f} ms   openai {theirs:5.2f} ms   ratio {ours / theirs:.2f} (target < {TARGET})")
    return ours / theirs < TARGET


async def main(url):
    request = long_request()
    async with openai.AsyncOpenAI(base_url=url, api_key="key") as sdk:
        pairs = [(OpenAIChat, sdk.chat.completions.create), (OpenAIResponses, sdk.responses.create)]
        met = [await compare(api, create, url, request) for api, create in pairs]
    anthropic = Anthropic(url, api_key="key")
    print(f"{'Anthropic':16} {(await cpu_ms(lambda: anthropic.complete(request)))[0]:5.2f} ms")
    return all(met)


if __name__ == "__main__":
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    sys.exit(0 if asyncio.run(main(f"http://127.0.0.1:{ports.get()}/v1")) else 1)
