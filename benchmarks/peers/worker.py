"""Takes one measurement in this process and prints it as JSON. This is also the thing to profile:

python -m cProfile -s tottime -m benchmarks.peers.worker steps ours 200
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.peers.frameworks import FRAMEWORKS, Entrant
from benchmarks.peers.meter import Figures
from benchmarks.peers.workloads import WORKLOADS, Trial

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600
OPEN_FILES = 20_000
STAY_ON_THIS_MACHINE = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "no_proxy": "127.0.0.1",
}


class MeasurementFailed(Exception):
    """A worker gave no figures."""


def measure(workload: str, entrant: Entrant, size: int, *, memory: bool = False) -> Figures:
    """Start a worker and return its figures."""
    arguments = [workload, entrant.framework, str(size), f"--variant={entrant.variant}", *["--memory"] * memory]
    command = [sys.executable, "-m", "benchmarks.peers.worker", *arguments]
    what = f"{workload} of size {size:,} on {entrant.label}"
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise MeasurementFailed(f"{what} took more than {TIMEOUT_SECONDS} seconds.") from None
    if done.returncode:
        raise MeasurementFailed(f"{what} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def _allow_many_files() -> None:
    """A thousand connections are more than the usual soft limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("size", type=int)
    parser.add_argument("--variant", default="")
    parser.add_argument("--memory", action="store_true", help="also trace the memory of one run")
    arguments = vars(parser.parse_args())
    os.environ.update(STAY_ON_THIS_MACHINE)  # before any peer is imported
    _allow_many_files()
    workload = WORKLOADS[arguments.pop("workload")]
    print(json.dumps(asyncio.run(workload(Trial(**arguments)))))


if __name__ == "__main__":
    main()
