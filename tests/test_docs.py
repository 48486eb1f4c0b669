"""Runs every Python example in the README and the docs, and follows their links."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A page's blocks share one module and one event loop, as cells of a notebook would.
RUNNER = """
import ast, asyncio, inspect, sys, types

async def main(blocks):
    page = sys.modules["page"] = types.ModuleType("page")
    for number, block in enumerate(blocks, 1):
        outcome = eval(compile(block, f"<block {number}>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(page))
        if inspect.iscoroutine(outcome):
            await outcome

asyncio.run(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for _, code in blocks:
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    runnable = [code for needs_a_service, code in blocks if not needs_a_service]
    done = subprocess.run([sys.executable, "-c", RUNNER, *runnable], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#\s]+)", page.read_text("utf-8"))
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
