"""How long the coding agent's `search` takes in a repository of 10,000 files, with as many again ignored.

Run: python benchmarks/coding_search.py [FILES]
"""

import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bricks.coding import AgentEnv, Workspace, coding_brick
from bricks.testing import ScriptedProvider, call

TARGET_SECONDS = 1
REPEATS = 5
QUERIES = {
    "in one file": "the_only_needle",
    "in one file, with a capital": "The_Only_Needle",
    "in no file": "nowhere to be found",
    "in every file": "return",
    "empty, to list files": "",
}


def fill(root: Path, files: int) -> int:
    """Source files of 20 to 400 lines, a hundred to a folder. Returns their size in bytes."""
    chance, size = random.Random(0), 0
    functions = [f"def step_{n}(order, items):\n    return price(order, items[{n}]) * {n * 37}\n" for n in range(1000)]
    for number in range(files):
        text = "".join(chance.choices(functions, k=chance.randint(10, 200)))
        size += len(text)
        for top, content in (("src", text), ("build", "The_Only_Needle\n")):
            folder = root / top / f"package_{number // 100}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"module_{number}.py").write_text(content)
    (root / "src/zz_last.py").write_text("The_Only_Needle\n")
    (root / ".gitignore").write_text("build/\n*.pyc\n")
    subprocess.run(["git", "init", "-q", str(root)], check=True)
    return size


def search(root: Path, query: str) -> tuple[float, str]:
    """The tool's own duration, from the journal, and its answer."""
    env = AgentEnv(fs=Workspace(root), llm=ScriptedProvider([call("search", query=query), "done"]))
    (result,) = (event for event in coding_brick(env).run_sync("search").events if event.type == "tool:result")
    return result.duration_ms / 1000, result.output


def main() -> None:
    files = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as folder:
        size = fill(Path(folder), files)
        print(f"{files:,} files, {size / 1e6:.0f} MB, in the page cache; {REPEATS} runs. Target: {TARGET_SECONDS} s.")
        for name, query in QUERIES.items():
            seconds, answers = zip(*(search(Path(folder), query) for _ in range(REPEATS)), strict=True)
            if "needle" in query.lower() and answers[0] != "src/zz_last.py:1: The_Only_Needle":
                sys.exit(f"The search for {query} gave {answers[0]!r:.200}")
            verdict = "met" if max(seconds) < TARGET_SECONDS else "MISSED"
            print(f"{name:28} median {statistics.median(seconds):.2f} s  slowest {max(seconds):.2f} s  {verdict}")


if __name__ == "__main__":
    main()
