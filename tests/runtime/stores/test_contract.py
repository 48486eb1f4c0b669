"""What every store does, and what a database does besides."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest

from bricks import Intelligence, tool
from bricks.testing import ScriptedProvider, call
from runtime import (
    CheckpointState,
    ConfigError,
    FileCheckpointer,
    InMemoryCheckpointer,
    NotFound,
    RunBusy,
    RunCancelled,
    RunExists,
    RunFailed,
    Runtime,
)
from structures import parallel, sequence
from tests.support.postgres import DATABASES, fresh_store
from tests.support.scripts import calling, echo, scripted


class UsersOwn:
    def __init__(self, folder):
        self.folder = Path(folder)

    async def save(self, run_id, state):
        (self.folder / f"{run_id}.json").write_text(state.model_dump_json())

    async def load(self, run_id):
        path = self.folder / f"{run_id}.json"
        return CheckpointState.model_validate_json(path.read_text()) if path.exists() else None


OTHER_STORES = {
    "none": lambda folder: None,
    "in memory": lambda folder: InMemoryCheckpointer(),
    "files": FileCheckpointer,
    "user's own": UsersOwn,
}


@pytest.fixture(params=[*DATABASES, *OTHER_STORES])
async def runtime(request, tmp_path):
    with fresh_store(request.param, tmp_path) as database:
        async with Runtime(database or OTHER_STORES[request.param](tmp_path)) as runtime:
            yield runtime


@pytest.fixture
async def other(runtime):
    """A second Runtime on the same store, as another part of the program would have."""
    async with Runtime(runtime.store) if runtime.store else runtime as other:
        yield other


on_databases = pytest.mark.parametrize("runtime", DATABASES, indirect=True)


@tool(needs_approval=True)
def confirm() -> str:
    return "confirmed"


def gate(name="gate"):
    return calling(name, call("confirm"), tools=[confirm])


def intelligence():
    reply = ScriptedProvider(lambda r: call("confirm") if len(r.messages) == 1 else r.messages[-1].text)
    return Intelligence(reply, "m", tools=[confirm])


@pytest.mark.parametrize("declare", [intelligence, gate, lambda: sequence("s", parallel("p", echo("a")), gate())])
async def test_a_paused_run_is_stored_whole_and_resumes(runtime, other, declare):
    paused = await declare().run({"text": "é\0" * 3000}, runtime=runtime, run_id="r")
    assert await other.events("r") == paused.events
    assert await other.events("r", after=3) == paused.events[3:]
    assert await other.pending("r") == paused.pending

    result = await declare().resume("r", runtime=other, decisions={paused.pending[0].id: True})
    assert result.output == "confirmed"
    assert result.events[: len(paused.events)] == paused.events
    assert await runtime.events("r") == result.events


async def test_an_id_is_used_once_and_an_unknown_one_is_named(runtime, other):
    result = await echo("b").run("first", runtime=runtime, run_id="r")
    with pytest.raises(RunExists, match="'r'"):
        await echo("b").run("second", runtime=other, run_id="r", on_run_event=pytest.fail)
    assert await other.events("r") == result.events
    for use in (other.events, other.cancel, other.pending, lambda id: echo("b").resume(id, runtime=other)):
        with pytest.raises(NotFound, match="'typo'"):
            await use("typo")
    with pytest.raises(NotFound, match="no approval request 'a1'"):
        await other.decide("r", "a1", True)


async def test_a_run_has_one_owner(runtime, other):
    async def intrude(request):
        with pytest.raises(RunBusy):
            await scripted("b", pytest.fail).resume("r", runtime=other)
        return "alone"

    assert (await scripted("b", intrude).run("go", runtime=runtime, run_id="r")).output == "alone"


async def test_a_finished_runs_result_can_be_read_by_many_at_once(runtime, other):
    team = parallel("p", echo("a"))
    result = await team.run("go", runtime=runtime, run_id="r")
    again = await anyio.gather(*(team.resume("r", runtime=other) for _ in range(5)))
    assert [each.output for each in again] == [result.output] * 5


async def test_the_first_decision_holds(runtime, other):
    paused = await gate().run("go", runtime=runtime, run_id="r")
    request = paused.pending[0].id
    assert [await other.decide("r", request, answer, by="ops") for answer in (False, True)] == [True, False]
    assert await runtime.pending("r") == []

    result = await gate().resume("r", runtime=runtime, decisions={request: True})
    assert "denied" in result.output
    assert [event.by for event in result.events if event.type == "approval:resolved"] == ["ops"]
    assert not await other.decide("r", request, True)


async def test_a_decision_made_while_a_handler_thinks_comes_first(runtime, other):
    async def handler(request):
        assert await other.decide("r", request.id, False, by="boss")
        return True

    result = await gate().run("go", runtime=runtime, run_id="r", on_approval=handler)
    assert "denied" in result.output
    assert [event.by for event in result.events if event.type == "approval:resolved"] == ["boss"]


async def test_a_request_can_be_decided_as_soon_as_a_stream_shows_it(runtime, other):
    async def wait(text):
        await decided.wait()

    decided = anyio.Event()
    team = parallel("p", gate(), wait)
    async with team.stream("go", runtime=runtime, run_id="r") as run:
        async for event in run:
            if event.type == "approval:requested":
                assert await other.decide("r", event.approval_id, True)
                decided.set()
    assert (await team.resume(run.result)).output["gate"] == "confirmed"


async def test_cancel_reaches_a_running_run_and_ends_a_waiting_one(runtime, other):
    async def cancel():
        outcomes.append(await other.cancel("running"))

    async def forever(request):
        tasks.start_soon(cancel)
        await anyio.sleep_forever()

    outcomes = []
    async with anyio.create_task_group() as tasks:
        with pytest.raises(RunCancelled) as caught:
            await scripted("b", forever).run("go", runtime=runtime, run_id="running")
    paused = await gate().run("go", runtime=runtime, run_id="paused")
    done = await echo("b").run("go", runtime=runtime, run_id="done")
    assert [*outcomes, await other.cancel("paused"), await other.cancel("done")] == [True, True, False]
    assert (await runtime.events("paused"))[-1].status == "cancelled"
    assert await runtime.events("done") == done.events

    assert (await echo("b").resume(caught.value.result)).output == "b(go)"
    assert (await gate().resume(paused, on_approval=lambda request: True)).output == "confirmed"


async def test_many_runs_at_once(runtime):
    team = parallel("p", echo("a"), echo("b"))

    async def run(n):
        result = await team.run(str(n), runtime=runtime, run_id=f"r{n}")
        assert await runtime.events(f"r{n}") == result.events

    async with anyio.create_task_group() as tasks:
        for n in range(25):
            tasks.start_soon(run, n)


@pytest.mark.parametrize("runtime", ["none", "files"], indirect=True)
async def test_what_needs_a_database_says_so(runtime):
    for use in (runtime.runs, runtime.usage, runtime.prune, lambda: echo("b").submit("go", runtime=runtime)):
        with pytest.raises(ConfigError, match="needs a database"):
            await use()


async def one_of_each(runtime):
    await echo("done").run("x" * 10_000, runtime=runtime, run_id="done", tags={"team": "a", "it's": "%"})
    await gate("paused").run("go", runtime=runtime, run_id="paused", tags={"team": "b"})
    with pytest.raises(RunFailed):
        await scripted("failed", OSError()).run("go", runtime=runtime, run_id="failed", tags={"team": "a"})
    await echo("queued").submit("go", runtime=runtime, run_id="queued")


@on_databases
async def test_runs_are_listed_newest_first_by_status_and_tags(runtime):
    async def ids(**filters):
        return [run.run_id for run in await runtime.runs(**filters)]

    assert await ids() == []
    with pytest.raises(ConfigError, match="no status"):
        await ids(status="pasued")
    await one_of_each(runtime)
    assert all(run.status == run.name == run.run_id for run in await runtime.runs())
    assert await ids() == ["queued", "failed", "paused", "done"]
    assert await ids(limit=1) == await ids(status="queued") == ["queued"]
    assert await ids(tags={"team": "a"}) == ["failed", "done"]
    assert await ids(tags={"team": "a", "it's": "%"}) == ["done"]


@on_databases
async def test_pruning_keeps_the_cost_records_and_every_unfinished_run(runtime):
    await one_of_each(runtime)
    before = (await runtime.usage()).by_brick
    assert await runtime.prune(older_than=timedelta(hours=1)) == 0
    assert [await runtime.prune(), await runtime.prune(), await runtime.prune(include_failed=True)] == [1, 0, 1]

    assert [run.run_id for run in await runtime.runs() if not run.pruned] == ["queued", "paused"]
    assert (await runtime.usage()).by_brick == before
    assert (await runtime.usage(tags={"it's": "%"}, until=datetime.now(UTC))).totals.total_tokens == 15
    with pytest.raises(NotFound, match=r"was pruned.*`bricks cost`.*another run_id"):
        await echo("done").resume("done", runtime=runtime)
    with pytest.raises(RunExists):
        await echo("done").run("go", runtime=runtime, run_id="done")
    assert (await gate("paused").resume("paused", runtime=runtime, on_approval=lambda r: True)).status == "done"
