import os
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.concurrency.threads import block_on
from tests.support import fleet_teams
from tests.support.cli import bricks, effects, wait_until
from tests.support.postgres import shared_server
from tests.support.temporal import MISSING, TemporalServer, find_temporal, workers_in

COST_OF_A_CALL = Decimal("0.0045")


@pytest.fixture(autouse=True)
def own_task_queue(monkeypatch, tmp_path):
    """The tests share a server, and none may pick up the developer's settings."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", f"test-{os.urandom(4).hex()}")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def temporal():
    if find_temporal() is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)
    with TemporalServer() as server:
        yield server


@pytest.fixture
def store():
    return shared_server().new_database()


class Fleet:
    """Workers, and a process apart from them that submits runs and looks on. A run's input is its id."""

    def __init__(self, workers, store, address):
        self.workers, self.store, self.address = workers, store, address
        self.runtime = Runtime(store, temporal=address)

    def target(self, name):
        return f"{Path(fleet_teams.__file__)}:{name}"

    def start_worker(self, *names):
        return self.workers.start(*map(self.target, names))

    def submit(self, name, run_id="r", **options):
        block_on(lambda: getattr(fleet_teams, name).submit(run_id, runtime=self.runtime, run_id=run_id, **options))

    def bricks(self, *arguments, **options):
        """A command that knows the store, and of Temporal only what `arguments` tell it."""
        return bricks(*arguments, "--store", self.store, cwd=self.workers.folder, **options)

    def events(self, run_id="r"):
        return block_on(lambda: self.runtime.events(run_id))

    def status(self, run_id="r"):
        return next((run.status for run in block_on(self.runtime.runs) if run.run_id == run_id), None)

    def wait_for(self, status, run_id="r"):
        wait_until(lambda: self.status(run_id) == status)

    def effects(self, run_id="r"):
        """Each as the words after the process and the run."""
        lines = [line.split() for line in effects(self.workers.folder)]
        return [" ".join(words[2:]) for words in lines if words[1] == run_id]

    def worker_at(self, effect, times=1):
        """Waits until that many workers have reached `effect`, and returns the last."""

        def pids():
            return [line.split()[0] for line in effects(self.workers.folder) if line.split()[2] == effect]

        wait_until(lambda: len(pids()) >= times)
        return self.workers.by_pid(pids()[times - 1])

    def open(self):
        (self.workers.folder / "open").touch()

    def assert_done_exactly(self, *, calls, repeated=(), run_id="r"):
        """Nothing but `repeated` was done twice, and the store's only run is billed for just the calls made."""
        self.wait_for("done", run_id)
        counts = Counter(self.effects(run_id))
        assert [effect.split()[0] for effect, count in counts.items() if count > 1] == list(repeated)
        totals = block_on(self.runtime.usage).totals
        assert totals.calls == calls == sum(effect.startswith("model") for effect in counts)
        assert totals.cost == calls * COST_OF_A_CALL


@pytest.fixture
def fleet_on(tmp_path):
    """Makes a fleet on servers of the test's own."""
    with ExitStack() as stack:

        def make(store, address):
            fleet = Fleet(stack.enter_context(workers_in(tmp_path, store, address)), store, address)
            stack.callback(block_on, fleet.runtime.aclose)
            return fleet

        yield make
        if (tmp_path / "workers.log").exists():
            print((tmp_path / "workers.log").read_text())  # shown if the test failed


@pytest.fixture
def fleet(fleet_on, store, temporal):
    return fleet_on(store, temporal.address)
