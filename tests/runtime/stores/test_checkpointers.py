import json

import pytest

from bricks.testing import call
from runtime import ConfigError, FileCheckpointer, InMemoryCheckpointer, RunFailed, Runtime, StoreError
from structures import sequence
from tests.support.scripts import calling, echo, scripted


def look() -> str:
    return "seen"


async def test_a_state_is_saved_before_each_step_and_shows_each_bricks_messages():
    states = []

    class Keeping(InMemoryCheckpointer):
        async def save(self, run_id, state):
            states.append(state)

    await sequence("s", calling("b", call("look"), tools=[look])).run("go", runtime=Runtime(Keeping()))
    seen = [(brick.step, [m.text for m in brick.messages]) for state in states if (brick := state.bricks.get("s/b"))]
    assert seen[:3] == [(0, ["go"]), (1, ["go", ""]), (1, ["go", "", "seen"])]
    assert (states[-1].version, states[-1].bricks["s/b"].status) == (1, "done")


async def test_any_run_id_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    ids = ["../../escape", "/etc/x", "a/b", "a_b", "A_B", "CON", ".", "é" * 200]
    runtime = Runtime(FileCheckpointer(tmp_path / "deep" / "states"))
    for run_id in ids:
        await echo("b").run(run_id + "\ud800", runtime=runtime, run_id=run_id)
    assert [(await echo("b").resume(id, runtime=runtime)).output for id in ids] == [f"b({id}\ud800)" for id in ids]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len({path.name.lower() for path in files if path.parent.name == "states"}) == len(files) == len(ids)


async def test_no_call_is_made_that_could_not_be_saved_and_a_paid_reply_is_kept_if_it_can_be():
    class Flaky(InMemoryCheckpointer):
        saves = 0

        async def save(self, run_id, state):
            self.saves += 1
            if self.saves == 3:
                raise OSError("bucket is gone")
            await super().save(run_id, state)

    def act() -> None:
        acted.append(1)

    acted, runtime = [], Runtime(Flaky())
    lead = scripted("lead", call("act"), "ok", tools=[act])
    with pytest.raises(RunFailed, match="could not save the run 'r': OSError: bucket is gone") as caught:
        await lead.run("go", runtime=runtime, run_id="r")
    assert (type(caught.value.__cause__), acted) == (StoreError, [])
    totals = (await lead.resume("r", runtime=runtime)).usage.totals
    assert (totals.calls, totals.unknown_calls, acted) == (2, 0, [1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: json.dumps(state)[:-20], "could not load"),
        (lambda state: json.dumps(state | {"version": 2, "events": [{"type": "new"}]}), "version 2.*Upgrade"),
        (lambda state: json.dumps(state | {"events": state["events"][:1] + state["events"][2:]}), "event 2 is missing"),
        (lambda state: json.dumps(state | {"events": [{"type": "run:start"}]}), "it is damaged"),
    ],
)
async def test_a_damaged_or_newer_checkpoint_is_refused_and_left_alone(tmp_path, damage, message):
    runtime = Runtime(FileCheckpointer(tmp_path))
    await echo("b").run("go", runtime=runtime, run_id="r")
    (path,) = tmp_path.iterdir()
    path.write_text(text := damage(json.loads(path.read_text())))
    for _ in range(2):
        with pytest.raises(StoreError, match=message):
            await echo("b").resume("r", runtime=runtime)
    assert path.read_text() == text


@pytest.mark.parametrize("store", [42, "", ":memory:", "redis://user:hunter2@localhost"])
def test_what_is_no_store_is_refused(store):
    with pytest.raises(ConfigError, match="store") as caught:
        Runtime(store)
    assert "hunter2" not in str(caught.value)
