"""The tests of batch.py, as you might write your own. Run them with `pytest examples/test_batch.py`.

Only the model is replaced: the files, the store and the budget are real.
"""

import asyncio
import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from bricks.providers import ModelRequest, ServerError
from bricks.testing import ScriptedProvider, override
from runtime import RunStopped, Totals
from structures import Failure

sys.path.insert(0, str(Path(__file__).parent))  # Not needed where batch.py can be imported already.
import batch

CALL = Decimal("0.0004")  # 300 tokens in and 20 out, at the prices in batch.py


class Reader(ScriptedProvider):
    """A script that is a function, since the calls come in any order. It fails for the texts in `down`."""

    def __init__(self, *down: str) -> None:
        super().__init__(self.answer, usage=(300, 20), name="stand-in")
        self.down = down
        self.asked: list[str] = []

    async def answer(self, request: ModelRequest) -> object:
        self.asked.append(request.messages[0].text)
        return ServerError("Overloaded.") if self.asked[-1] in self.down else batch.stand_in(request)


def text(number: int) -> str:
    return f"Shop {number} asks for ${number}.50"


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    for number in range(40):
        (tmp_path / f"{number:02}.txt").write_text(text(number))
    return tmp_path


def process(
    folder: Path, model: ScriptedProvider, dollars: Decimal = Decimal(1), passes: int = 1
) -> tuple[list[batch.Row], list[Failure], Totals]:
    """Opens the store anew each time, as a new process would."""

    async def run() -> tuple[list[batch.Row], list[Failure], Totals]:
        async with batch.open_runtime(folder) as runtime:
            rows, failures = await batch.process(folder, runtime, dollars, passes)
            return rows, failures, (await runtime.usage()).totals

    with override({"*": model}):
        return asyncio.run(run())


def test_each_file_gives_a_typed_row_and_the_bill_is_exact(folder: Path) -> None:
    rows, failures, bill = process(folder, Reader())

    assert [Path(row.file).stem for row in rows] == [f"{number:02}" for number in range(40)]
    assert rows[3].invoice == batch.Invoice(vendor="Shop 3", total=Decimal("3.50"))
    assert failures == []
    assert (bill.calls, bill.cost) == (40, 40 * CALL)


def test_sixteen_calls_are_in_flight_and_no_more(folder: Path) -> None:
    active, peak, full = 0, 0, asyncio.Event()

    async def answer(request: ModelRequest) -> object:
        nonlocal active, peak
        active += 1
        peak = max(peak, active)
        if active == 16:
            full.set()
        await asyncio.wait_for(full.wait(), 10)
        await asyncio.sleep(0.05)  # A seventeenth would arrive now.
        active -= 1
        return batch.stand_in(request)

    _, failures, _ = process(folder, ScriptedProvider(answer, name="stand-in"))

    assert (peak, failures) == (16, [])  # What a script raises is collected too, so always look at the failures.


def test_failures_are_collected_and_a_second_pass_tries_only_those(folder: Path) -> None:
    (folder / "01.txt").write_bytes(b"\xff\xfe")
    (folder / "02.txt").write_text("Lunch?")

    rows, failures, bill = process(folder, Reader(text(3)))

    errors = {Path(failure.input).name: failure.error for failure in failures}
    assert list(errors) == ["01.txt", "02.txt", "03.txt"]
    assert "UnicodeDecodeError" in errors["01.txt"]
    assert "does not fit Invoice" in errors["02.txt"]
    assert "Overloaded." in errors["03.txt"]
    assert len(rows) == 37
    assert bill.cost == (37 + 4) * CALL  # An invalid answer and its three repairs are paid for. An error is not.

    for number in (1, 2):
        (folder / f"{number:02}.txt").write_text(text(number))
    model = Reader()
    rows, failures, _ = process(folder, model, passes=2)

    assert sorted(model.asked) == [text(1), text(2), text(3)]
    assert (len(rows), failures) == (40, [])


def test_a_finished_batch_asks_nothing_again(folder: Path) -> None:
    first = process(folder, Reader())

    assert process(folder, ScriptedProvider([], name="stand-in")) == first  # An empty script fails any call.


def test_the_budget_stops_it_and_a_larger_one_carries_on(folder: Path) -> None:
    model = Reader()
    with pytest.raises(RunStopped) as stop:
        process(folder, model, Decimal("0.01"))
    assert 0 < stop.value.result.usage.totals.known_cost <= Decimal("0.01")

    rows, _, bill = process(folder, model)

    assert sorted(model.asked) == sorted(text(number) for number in range(40))
    assert (len(rows), bill.cost) == (40, 40 * CALL)


def test_all_passes_share_one_budget(folder: Path) -> None:
    process(folder, Reader(text(3)))

    with pytest.raises(RunStopped):
        process(folder, Reader(), 39 * CALL, passes=2)


DIES_AT_FILE_30 = """
import os, signal, sys
from pathlib import Path
import test_batch

class Dying(test_batch.Reader):
    async def answer(self, request):
        if request.messages[0].text == test_batch.text(30):
            os.kill(os.getpid(), signal.SIGKILL)
        return await super().answer(request)

test_batch.process(Path(sys.argv[1]), Dying())
"""


def test_a_kill_repeats_only_the_calls_in_flight(folder: Path) -> None:
    command = [sys.executable, "-c", DIES_AT_FILE_30, str(folder)]
    assert subprocess.run(command, cwd=Path(__file__).parent, timeout=60).returncode == -signal.SIGKILL

    model = Reader()
    rows, failures, bill = process(folder, model)

    assert (len(rows), failures) == (40, [])
    assert 10 <= len(model.asked) <= 25  # File 30 starts only when 15 others are done.
    assert bill.known_cost == 40 * CALL
    assert 1 <= bill.unknown_calls <= 16  # The provider may have charged for the calls that were cut off.


def test_the_report_has_the_rows_the_failures_and_the_bill(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    batch.write_samples(tmp_path, 10)

    with override({"*": Reader()}):
        assert asyncio.run(batch.report(tmp_path, Decimal(1), passes=1)) == 1

    out, err = capsys.readouterr()
    assert json.loads(out.splitlines()[0])["invoice"] == {"vendor": "Shop 0", "total": "0.50"}
    assert err.startswith("sample-00007.txt: UnicodeDecodeError")
    assert err.endswith("9 extracted, 1 failed\n$0.0036 for 9 calls, 0 of unknown cost\n")
