"""Signed deliveries to `bricks serve` on loopback: how fast they are answered, and that each is run and reported once.

The sender and the receiver of notices are bare sockets in this process, so that they leave the processor to the server.

Run: python benchmarks/webhooks.py [DELIVERIES]
"""

import asyncio
import hmac
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from runtime import Runtime
from runtime.webhooks import deliveries, verify

TARGET_MS = 250
AT_ONCE = 50
SECRET = "whsec_" + "YmVuY2gh" * 4
TEAM = """
from bricks import Brick
from bricks.testing import ScriptedProvider
from runtime import Runtime
from runtime.webhooks import Hook, Webhook

team = Brick("team", model=ScriptedProvider(lambda request: "seen"))
hooks = [Hook("github", team, scheme="github", secret={secret!r})]
runtime = Runtime("runs.db", webhooks=[Webhook("http://127.0.0.1:{port}/", secret={secret!r}, events="run.*")])
"""


def requests(count: int) -> list[bytes]:
    """A tenth are duplicates. Half of those follow their original at once, and the rest come at any time."""
    rng, repeats = random.Random(0), count // 10
    numbers = list(range(count - repeats))
    for index, number in enumerate(rng.sample(numbers, repeats)):
        numbers.insert(numbers.index(number) if index % 2 else rng.randrange(len(numbers)), number)
    return [request(number) for number in numbers]


def request(number: int) -> bytes:
    body = json.dumps({"action": "opened", "number": number, "text": "word " * 400})
    signature = hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()
    return (
        f"POST /hooks/github HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
        f"x-github-event: issues\r\nx-github-delivery: {number}\r\nx-hub-signature-256: sha256={signature}\r\n"
        f"content-length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def read_message(reader: asyncio.StreamReader) -> tuple[str, dict[str, str], bytes]:
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    headers = {name.lower(): value for name, value in re.findall(r"\r\n([\w-]+): ([^\r]*)", head)}
    return head.split()[1], headers, await reader.readexactly(int(headers["content-length"]))


async def send_all(port: int, waiting: list[bytes]) -> tuple[list[float], Counter[str]]:
    """Each request's time to its answer, on a new connection as GitHub makes them, and the statuses."""

    async def lane() -> None:
        for message in left:
            start = time.perf_counter()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(message)
            statuses[(await read_message(reader))[0]] += 1
            times.append((time.perf_counter() - start) * 1000)
            writer.close()

    left, times, statuses = iter(waiting), [], Counter()
    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))
    return sorted(times), statuses


async def main(folder: Path, count: int) -> bool:
    async def take_notices(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                _, headers, body = await read_message(reader)
                notice = verify(body, headers, scheme="standard", secret=SECRET).payload
                notices[notice["run_id"], notice["type"]] += 1
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    notices, distinct, messages = Counter(), count - count // 10, requests(count)
    receiver = await asyncio.start_server(take_notices, "127.0.0.1", 0)
    (folder / "team.py").write_text(TEAM.format(secret=SECRET, port=receiver.sockets[0].getsockname()[1]))
    command = [sys.executable, "-m", "runtime.cli", "serve", "team.py:team", "--port", "0"]
    env = os.environ | {"no_proxy": "*"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            port = urlsplit(server.stdout.readline().strip()).port
            await send_all(port, [b"GET /health HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n"])  # as a load balancer would
            start = time.perf_counter()
            times, statuses = await send_all(port, messages)
            answered = time.perf_counter() - start
            while len(notices) < distinct and time.perf_counter() - start < 300:
                await asyncio.sleep(0.05)
            reported = time.perf_counter() - start
        finally:
            server.terminate()
            await asyncio.to_thread(server.wait)
    receiver.close()

    runtime = Runtime(folder / "runs.db")
    runs, calls = await runtime.runs(), (await runtime.usage()).totals.calls
    delivered = await deliveries(runtime, status="delivered", limit=None)
    median, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
    print(f"{count:,} deliveries, {AT_ONCE} at a time, answered in {answered:.1f} s: {dict(statuses)}")
    print(f"median {median:.0f} ms, 99th percentile {p99:.0f} ms (target {TARGET_MS}), slowest {times[-1]:.0f} ms")
    print(f"{len(runs):,} runs, {calls:,} model calls, {notices.total():,} notices (target {distinct:,} of each)")
    print(f"the last notice came {reported:.1f} s after the first delivery")
    is_exact = notices == Counter((run.run_id, "run.done") for run in runs)
    return p99 <= TARGET_MS and is_exact and len(runs) == calls == len(delivered) == statuses["202"] == distinct


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        met = asyncio.run(main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 2000))
    print("All targets are met." if met else "A target is missed.")
    sys.exit(not met)
