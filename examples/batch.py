"""A batch that survives a kill: extract an invoice from each .txt file of a folder, within a budget.

    python examples/batch.py inbox --samples 200 --budget 0.05   # writes samples, and stops at the budget
    python examples/batch.py inbox --budget 1 > invoices.jsonl   # carries on, as it does after Ctrl-C or a kill
    python examples/batch.py inbox --budget 1 --passes 2         # tries only what failed, and new files
    bricks cost --store inbox/batch.db --by run

With BRICKS_MODEL it uses that model. Without, it uses a scripted stand-in.
"""

import argparse
import asyncio
import os
import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from bricks import Brick
from bricks.providers import ModelRequest
from bricks.testing import ScriptedProvider
from runtime import BricksError, Budget, Price, RunExists, RunStopped, Runtime
from structures import Failure, for_each


class Invoice(BaseModel):
    vendor: str
    total: Decimal


class Row(BaseModel):
    file: str
    invoice: Invoice


def stand_in(request: ModelRequest) -> Invoice | str:
    vendor, found, total = request.messages[0].text.partition(" asks for $")
    return Invoice(vendor=vendor, total=Decimal(total)) if found else "That is no invoice."


model = None
if not os.environ.get("BRICKS_MODEL"):
    model = ScriptedProvider(stand_in, usage=(300, 20), name="stand-in")
    print("No model was given, so a script stands in for one. Its prices are stand-ins too.", file=sys.stderr)

extractor = Brick(
    "extractor",
    model=model,
    instructions="Extract the invoice.",
    output=Invoice,
    settings={"max_output_tokens": 500},  # A call reserves its cap, so a low one lets more run within a budget.
)


async def extract(file: str) -> Row:
    text = await asyncio.to_thread(Path(file).read_text, encoding="utf-8")
    return Row(file=file, invoice=(await extractor.run(text)).output)


batch = for_each("batch", extract, limit=16, on_error="collect")


def open_runtime(folder: Path) -> Runtime:
    return Runtime(store=folder / "batch.db", price_table={"stand-in:*": Price(input=1, output=5)})


async def process(folder: Path, runtime: Runtime, dollars: Decimal, passes: int = 1) -> tuple[list[Row], list[Failure]]:
    """Each pass is a run over the files that have no row yet. A finished pass comes from the store at no cost."""
    budget = Budget(cost=dollars, key="batch")  # The key makes it one ceiling for all passes.
    files = {str(file) for file in folder.resolve().glob("*.txt")}
    rows: list[Row] = []
    failures: list[Failure] = []
    for number in range(1, passes + 1):
        todo = sorted(files - {row.file for row in rows})
        try:
            result = await batch.run(todo, runtime=runtime, run_id=f"pass-{number}", budget=budget)
        except RunExists:  # It goes on with the list that it began with.
            result = await batch.resume(f"pass-{number}", runtime=runtime, budget=budget)
        rows += [each for each in result.output if isinstance(each, Row)]
        failures = [each for each in result.output if isinstance(each, Failure)]
    return rows, failures


async def report(folder: Path, dollars: Decimal, passes: int) -> int:
    """Prints the rows as JSON lines, and the failures and the bill to standard error. Gives the exit code."""
    async with open_runtime(folder) as runtime:
        try:
            rows, failures = await process(folder, runtime, dollars, passes)
        except RunStopped as stop:
            print(stop, file=sys.stderr)
            code = 4
        else:
            for row in rows:
                print(row.model_dump_json())
            for failure in failures:
                print(f"{Path(failure.input).name}: {failure.error}", file=sys.stderr)
            print(f"{len(rows)} extracted, {len(failures)} failed", file=sys.stderr)
            code = 1 if failures else 0
        bill = (await runtime.usage()).totals
    print(f"${bill.known_cost:f} for {bill.calls} calls, {bill.unknown_calls} of unknown cost", file=sys.stderr)
    return code


def write_samples(folder: Path, count: int) -> None:
    """Of each hundred, one is not UTF-8 and one is no invoice."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        content = {7: b"\xff\xfe", 13: b"Lunch?"}.get(number % 100, f"Shop {number} asks for ${number}.50".encode())
        (folder / f"sample-{number:05}.txt").write_bytes(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=float, default=1, help="dollars, with all that was spent before")
    parser.add_argument("--passes", type=int, default=1, help="each further pass tries what has no row yet")
    parser.add_argument("--samples", type=int, default=0, help="first write this many sample files")
    args = parser.parse_args()
    if args.samples:
        write_samples(args.folder, args.samples)
    if not any(args.folder.glob("*.txt")):
        parser.error(f"{args.folder} has no .txt files. Add --samples 200 to write some.")
    try:
        sys.exit(asyncio.run(report(args.folder, Decimal(str(args.budget)), args.passes)))
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on.", file=sys.stderr)
        sys.exit(130)
    except BricksError as error:
        sys.exit(str(error))
