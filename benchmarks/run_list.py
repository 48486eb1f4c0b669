"""How long `bricks ui` takes to give the list of runs, on a store of 100,000.

Run: python benchmarks/run_list.py [RUNS]
"""

import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

from bricks import Brick
from bricks.testing import ScriptedProvider
from runtime import Runtime

TARGET_MS = 200
CALLS_A_RUN = 10
REPEATS = 15
PATHS = [
    "/ui/runs",  # first, so that its first time is that of a server which has drawn nothing yet
    "/runs",
    "/ui/runs?after=run-100",
    "/ui/runs?status=failed",
    "/ui/runs?tag=tenant=tenant-7",
    "/ui/runs?status=done&tag=tenant=tenant-7&tag=plan=free",
    "/ui/runs?tag=tenant=nobody",
    "/ui/runs?name=nothing",
]


def fill(store: Path, runs: int) -> None:
    """The rows that the list reads, for 50 tenants. It reads no journal, so none is made."""
    Brick("first", model=ScriptedProvider(["ok"])).run_sync("", runtime=Runtime(store=store))
    count = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
    with closing(sqlite3.connect(store)) as db, db:
        db.execute(
            f"{count} INSERT INTO runs (key, id, name, status, created_at, updated_at) SELECT i + 2, 'run-' || i, "
            "'support', CASE WHEN i % 97 = 0 THEN 'failed' WHEN i % 101 = 0 THEN 'paused' ELSE 'done' END, "
            "1767225600 + i * 60, 1767225600 + i * 60 FROM n",
            (runs,),
        )
        db.execute("INSERT INTO tags SELECT key, 'tenant', 'tenant-' || (key % 50) FROM runs")
        db.execute("INSERT INTO tags SELECT key, 'plan', CASE WHEN key % 3 THEN 'free' ELSE 'paid' END FROM runs")
        db.execute(
            f"{count} INSERT INTO calls (run, seq, at, path, model, input_tokens, output_tokens, cost_nanos, "
            f"cost_attos) SELECT i / {CALLS_A_RUN} + 2, i % {CALLS_A_RUN}, 1767225600 + i * 6, "
            "'support/worker-' || (i % 5), 'openai:model-' || (i % 3), 1000, 100, 250000, 0 FROM n",
            (runs * CALLS_A_RUN,),
        )


def milliseconds(client: httpx2.Client, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1000


def main() -> None:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        fill(store := Path(folder, "runs.db"), runs)
        command = [sys.executable, "-m", "runtime.cli", "ui", "--store", str(store), "--port", "0"]
        env = os.environ | {"BRICKS_TOKEN": "benchmark"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                report(server.stdout.readline().strip(), runs)
            finally:
                server.terminate()


def report(url: str, runs: int) -> None:
    print(f"{runs:,} runs of {CALLS_A_RUN} calls; {REPEATS} requests each, on loopback. Target: {TARGET_MS} ms.")
    with httpx2.Client(base_url=url, headers={"Authorization": "Bearer benchmark"}, trust_env=False) as client:
        client.get("/health")
        for path in PATHS:
            times = [milliseconds(client, path) for _ in range(REPEATS)]
            figures = f"first {times[0]:4.0f}  median {statistics.median(times):4.0f}  slowest {max(times):4.0f} ms"
            print(f"{path:56} {figures}  {'met' if max(times) < TARGET_MS else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()
