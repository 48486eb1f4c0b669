"""A fleet on PostgreSQL and Temporal: what a step writes, how soon a run is taken over, and 500 runs under kills.

It starts both servers, which scripts/install-postgres and scripts/install-temporal install.
"""

import asyncio
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from decimal import Decimal
from pathlib import Path

from bricks import Brick
from bricks.testing import ScriptedProvider, call
from runtime import Context, Price, Runtime

RUNS, WORKERS, STEPS = 500, 3, 5
SECONDS_BETWEEN_KILLS = 3
PRICES = {"scripted:*": Price(input="3", output="15")}
COST_OF_A_CALL = Decimal("0.0045")

runtime = Runtime(price_table=PRICES)


def note(*words):
    with Path("effects").open("a") as file:
        file.write(" ".join(map(str, [os.getpid(), *words])) + "\n")


def notes():
    return [line.split() for line in Path("effects").read_text().splitlines()] if Path("effects").exists() else []


def counter(name, steps, seconds):
    """It takes `steps` model calls with a tool call between each two, and each call takes `seconds`."""

    async def add(count: int, ctx: Context) -> str:
        note(ctx.run_id, "tool", count)
        await asyncio.sleep(seconds)
        return str(count + 1).ljust(1024)

    async def reply(request):
        last = request.messages[-1]
        count = int(last.text) if last.role == "tool" else 0
        note(request.messages[0].text, "model", count)
        await asyncio.sleep(seconds)
        return "done" if count == steps - 1 else call("add", count=count)

    return Brick(name, model=ScriptedProvider(reply, usage=(1000, 100)), tools=[add], max_steps=steps)


job = counter("job", STEPS, 0.2)
endless = counter("endless", 10_000, 0.2)


async def until(condition, seconds=0.02):
    while not (outcome := condition()):
        await asyncio.sleep(seconds)
    return outcome


async def writes_a_step(store, execute):
    """The difference between a long run and a short one, which leaves out what a run writes once."""

    async def counted(steps):
        async with Runtime(store, price_table=PRICES) as direct:
            await counter("writer", steps, 0).run("go", runtime=direct)
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        await until(lambda: not execute(store, others))  # a session reports its counts as it ends
        return execute(
            store,
            "SELECT txid_current(), sum(n_tup_ins), sum(n_tup_upd), pg_current_wal_lsn() - '0/0', "
            "sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
        )[0]

    start, short, long = [await counted(steps) for steps in (1, 100, 1100)]
    commits, inserts, updates, log, disk = (
        (c - b - (b - a)) / 1000 for a, b, c in zip(start, short, long, strict=True)
    )
    print(
        f"a step with a 1 KB tool result: {commits:.1f} commits, {inserts:.1f} rows inserted, {updates:.1f} updated, "
        f"{log / 1000:.1f} KB of write-ahead log, {disk / 1000:.1f} KB of tables"
    )


async def takeover(workers, runtime, number):
    def pids():
        return list(dict.fromkeys(int(words[0]) for words in notes() if words[1] == run_id))

    run_id = number.name
    for _ in range(2):
        workers.start(f"{__file__}:endless")
    await endless.submit(run_id, runtime=runtime, run_id=run_id)
    (owner,) = await until(pids)
    await asyncio.sleep(2)  # for both workers to be polling
    os.kill(owner, number)
    started = time.perf_counter()
    await until(lambda: len(pids()) > 1)
    print(f"takeover after {number.name}: {time.perf_counter() - started:.1f} s (target 15)")
    await runtime.cancel(run_id)
    workers.kill_all()


async def runs_under_kills(workers, runtime):
    """Returns whether all is as it should be."""
    tags, started, kills = {"part": "kills"}, time.perf_counter(), 0
    for number in range(RUNS):  # before there are workers, so that every run is worked under the kills
        await job.submit(f"job-{number}", runtime=runtime, run_id=f"job-{number}", tags=tags)
    print(f"a submission: {(time.perf_counter() - started) / RUNS * 1000:.0f} ms")
    fleet, started = [workers.start(f"{__file__}:job") for _ in range(WORKERS)], time.perf_counter()
    while True:
        await asyncio.sleep(SECONDS_BETWEEN_KILLS)
        statuses = Counter(run.status for run in await runtime.runs(tags=tags))
        if statuses["done"] + statuses["failed"] == RUNS or time.perf_counter() - started > 900:
            break
        at_work = {int(words[0]) for words in notes()}  # to kill one that is still starting would prove nothing
        if oldest := next((each for each in fleet if each.pid in at_work), None):
            oldest.kill()
            fleet.remove(oldest)
            fleet.append(workers.start(f"{__file__}:job"))
            kills += 1
    seconds = time.perf_counter() - started
    print(f"{RUNS} runs, {WORKERS} workers, {kills} kills: {statuses['done']} done in {seconds:.0f} s (target: all)")
    return await audit(runtime, tags) and statuses["done"] == RUNS


async def audit(runtime, tags):
    """Compares the journals and the bill with what the workers noted that they did."""
    events = [event for run in await runtime.runs(tags=tags) for event in await runtime.events(run.run_id)]
    types = Counter(event.type for event in events)
    made = Counter(words[2] for words in notes() if words[1].startswith("job-"))
    totals = (await runtime.usage(tags=tags)).totals
    finished_twice = types["model:finish"] + types["tool:result"] - RUNS * (2 * STEPS - 1)
    unrecorded = max(made["model"] - totals.calls, 0) + max(made["tool"] - types["tool:call"] - types["tool:start"], 0)
    expected = RUNS * STEPS * COST_OF_A_CALL
    print(
        f"  {types['run:resume']} resumes; {finished_twice} calls finished twice, {unrecorded} unrecorded (target 0)\n"
        f"  billed ${totals.known_cost:.4f} (expected ${expected:.4f}), and {totals.unknown_calls} calls as cut off"
    )
    return not finished_twice and not unrecorded and totals.known_cost == expected


async def main():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.support.postgres import Postgres, execute
    from tests.support.temporal import TemporalServer, workers_in

    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Postgres(durable=True) as postgres:
        os.environ["TEMPORAL_CONFIG_FILE"] = str(Path(folder) / "none.toml")
        await writes_a_step(postgres.new_database(), execute)
        store = postgres.new_database()
        with TemporalServer() as temporal, workers_in(Path(folder), store, temporal.address) as workers:
            async with Runtime(store, temporal=temporal.address) as submitter:
                for number in (signal.SIGKILL, signal.SIGSTOP):
                    await takeover(workers, submitter, number)
                return await runs_under_kills(workers, submitter)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
