"""What a durable step costs on a local PostgreSQL that waits for its disk. Run: python -m benchmarks.postgres_step"""

import asyncio
import tempfile
import time
from pathlib import Path

import psycopg

from benchmarks.steps import PRICES, counter, microseconds_a_step
from runtime import Runtime
from tests.support.postgres import Postgres

AT_ONCE = 100


def bare_commit(url):
    """The floor: a step commits twice."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE bare (body TEXT)")
        started = time.perf_counter()
        for _ in range(500):
            connection.execute("INSERT INTO bare VALUES (%s)", ["x" * 1024])
        print(f"one bare insert and commit: {(time.perf_counter() - started) * 2:.2f} ms")


async def step_costs(url, path):
    async with Runtime(url, price_table=PRICES) as postgres, Runtime(path, price_table=PRICES) as sqlite:
        for steps in (10, 200):
            ours, embedded = [
                await microseconds_a_step(counter(steps, 1024), steps, runtime, time.perf_counter) / 1000
                for runtime in (postgres, sqlite)
            ]
            print(f"{steps:4} steps with 1 KB results: {ours:.2f} ms a step (target 3); {embedded:.2f} ms in SQLite")


async def throughput(url):
    async with Runtime(url, price_table=PRICES) as runtime:
        brick, started = counter(20, 1024), time.perf_counter()
        await asyncio.gather(*(brick.run("go", runtime=runtime) for _ in range(AT_ONCE)))
        rate = AT_ONCE * 20 / (time.perf_counter() - started)
        print(f"{AT_ONCE} runs at once in one process: {rate:.0f} steps a second")


if __name__ == "__main__":
    with Postgres(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        bare_commit(server.new_database())
        asyncio.run(step_costs(server.new_database(), Path(folder) / "runs.db"))
        asyncio.run(throughput(server.new_database()))
