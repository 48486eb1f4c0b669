"""What a step costs in memory and on disk, how long a resume takes, and whether runs leave memory behind."""

import asyncio
import gc
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bricks import Brick
from bricks.testing import ScriptedProvider, call
from runtime import Price, RunStopped, Runtime

PRICES = {"scripted:*": Price(input="2.5", output="10")}


def counter(steps, result_bytes=0, max_steps=None):
    """A Brick that takes `steps` model calls, with one tool call between each two."""

    async def add(a: int, b: int) -> str:
        return str(a + b).ljust(result_bytes)

    async def reply(request):
        last = request.messages[-1]
        count = int(last.text) if last.role == "tool" else 0
        return "done" if count == steps - 1 else call("add", a=count, b=1)

    return Brick("counter", model=ScriptedProvider(reply), tools=[add], max_steps=max_steps or steps)


async def microseconds_a_step(brick, steps, runtime, clock):
    samples = []
    for _ in range(max(4000 // steps, 5) + 1):
        started = clock()
        result = await brick.run("go", runtime=runtime)
        samples.append((clock() - started) * 1e6 / steps)
        assert result.usage.totals.calls == steps
    return median(samples[1:])


async def step_costs(folder):
    async with Runtime(store=folder / "steps.db", price_table=PRICES) as stored:
        for steps in (10, 200, 2000):
            cpu = await microseconds_a_step(counter(steps), steps, Runtime(price_table=PRICES), time.process_time)
            wall = await microseconds_a_step(counter(steps, 1024), steps, stored, time.perf_counter)
            print(f"{steps:5} steps: {cpu:3.0f} µs of CPU a step in memory (target 100), {wall:4.0f} µs wall in SQLite")


async def disk_use(folder):
    async with Runtime(store=folder / "disk.db", price_table=PRICES) as runtime:
        await counter(200, 1024).run("go", runtime=runtime)
    print(f"200 steps with 1 KB results: a file of {(folder / 'disk.db').stat().st_size / 1000:.0f} KB (target 600)")


async def resume_time(folder):
    async with Runtime(store=folder / "resume.db", price_table=PRICES) as runtime:
        try:
            await counter(2001, 1024, max_steps=2000).run("go", runtime=runtime, run_id="long")
        except RunStopped:
            started = time.perf_counter()
            assert (await counter(2001, 1024).resume("long", runtime=runtime)).output == "done"
            print(f"resuming after 2,000 steps: {time.perf_counter() - started:.2f} s (target 0.5)")


async def memory_left_behind():
    brick, runtime, blocks = counter(2), Runtime(price_table=PRICES), []
    for runs in (1_000, 100_000):
        for _ in range(runs):
            await brick.run("go", runtime=runtime)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    print(f"100,000 runs changed the number of allocated blocks by {blocks[1] - blocks[0]:+,}")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for measure in (step_costs, disk_use, resume_time):
            await measure(Path(folder))
    await memory_left_behind()
    print("heavy imports:", sorted({"rich", "opentelemetry", "networkx", "httpx2"} & set(sys.modules)) or "none")


if __name__ == "__main__":
    asyncio.run(main())
