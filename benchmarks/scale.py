"""Whether large graphs take time linear in their size. Each runs at a tenth of its size and at its full size."""

import asyncio
import time

from bricks import Brick
from bricks.testing import ScriptedProvider
from structures import for_each, parallel, sequence

most_tasks = 0


async def reply(request):
    return "ok"


async def reply_and_count_tasks(request):
    global most_tasks
    await asyncio.sleep(0)
    if request.messages[0].text.endswith("00"):
        most_tasks = max(most_tasks, len(asyncio.all_tasks()))
    return "ok"


def bricks(count):
    provider = ScriptedProvider(reply)
    return [Brick(f"b{index}", model=provider) for index in range(count)]


def chain(size):
    return sequence("chain", *bricks(size)), "go"


def fan_out(size):
    return parallel("fan", *bricks(size)), "go"


def mapped(size):
    return for_each("each", Brick("b", model=ScriptedProvider(reply_and_count_tasks)), limit=100), list(range(size))


async def microseconds_each(build, size):
    """With the graph's checks, and without declaring it."""
    team, input = build(size)
    started = time.process_time()
    result = await team.run(input)
    elapsed = time.process_time() - started
    assert result.usage.totals.calls == size
    return elapsed * 1e6 / size


async def main():
    await microseconds_each(chain, 10)
    for label, build, size in (("chain", chain, 5_000), ("fan-out", fan_out, 10_000), ("for_each", mapped, 50_000)):
        small, large = [await microseconds_each(build, each) for each in (size // 10, size)]
        print(f"{label:9} {small:4.0f} µs of CPU a Brick at {size // 10:,}, {large:4.0f} µs at {size:,}")
    print(f"for_each with limit=100 had at most {most_tasks - 1} tasks beside the caller's")


if __name__ == "__main__":
    asyncio.run(main())
