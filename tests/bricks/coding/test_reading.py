import os
import subprocess

import pytest

from bricks.testing import call
from tests.support.coding import FIX, error_of, make, output_of, patch


@pytest.fixture
def anyio_backend():
    return "asyncio"


def git(folder, *words):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *words], cwd=folder, env=environment, check=True, capture_output=True)


async def search(folder, query):
    return (await output_of(folder, call("search", query=query))).splitlines()


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("missing.py", "does not exist"),
        ("calc.py/x", "Not a directory"),
        ("image.png", "binary file"),
        ("huge.log", "too large: 3,000,000 bytes"),
        ("long.txt", "Give start and end"),
        (".", "is a folder"),
        ("pipe", "not an ordinary file"),
        ("", "is no path"),
        ("a\0b", "is no path"),
        ("x" * 300, "too long"),
    ],
)
async def test_a_file_that_cannot_be_read_is_a_clear_error(repo, path, problem):
    make(repo, {"image.png": b"\x89PNG\0\0", "huge.log": "x" * 3_000_000, "long.txt": "line\n" * 50_000})
    os.mkfifo(repo / "pipe")

    assert problem in await error_of(repo, call("read_file", path=path))


async def test_a_long_file_is_read_in_parts(repo):
    make(repo, {"long.txt": "".join(f"line {number}\r\n" for number in range(1, 50_001))})

    assert await output_of(repo, call("read_file", path="long.txt", start=7, end=8)) == "line 7\nline 8"
    assert "50,000 lines" in await error_of(repo, call("read_file", path="long.txt", start=50_001))


async def test_exists_tells_files_and_folders_from_nothing(repo):
    assert [await output_of(repo, call("exists", path=path)) for path in ("calc.py", ".", "no")] == [True, True, False]


async def test_search_finds_names_and_lines_as_plain_text(repo):
    make(repo, {"notes.md": "Calc(.*)\n", "blob": b"calc\0", "huge": "calc" * 1_000_000})

    assert await search(repo, "calc") == [
        *("calc.py", "test_calc.py", "notes.md:1: Calc(.*)", "test_calc.py:1: from calc import add")
    ]
    assert await search(repo, "Calc") == await search(repo, "(.*)") == ["notes.md:1: Calc(.*)"]
    assert await search(repo, "") == ["blob", "calc.py", "huge", "notes.md", "pytest.ini", "test_calc.py"]


@pytest.mark.parametrize("is_repository", [False, True])
async def test_search_respects_gitignore(repo, is_repository):
    files = dict.fromkeys(["build/a", "a.log", "keep.log", "sub/own", "own", "module/b", "module/skipped"], "needle")
    make(repo, files | {".gitignore": "build/\n*.log\n!keep.log\n", "sub/.gitignore": "own\n"})
    make(repo, {"module/.gitignore": "skipped\n"})
    if is_repository:
        git(repo, "init")
        git(repo / "module", "init")

    assert await search(repo, "needle") == ["keep.log:1: needle", "module/b:1: needle", "own:1: needle"]


async def test_a_subfolder_keeps_its_repositorys_rules_and_its_own_paths(repo):
    git(repo.parent, "init")
    make(repo.parent, {".gitignore": "*.log\n", ".git/info/exclude": "mine\n", "sibling": "needle"})
    make(repo, dict.fromkeys(["a.log", "mine", "found"], "needle"))

    assert await search(repo, "needle") == ["found:1: needle"]
    await output_of(repo, patch(FIX))
    assert "a + b" in (repo / "calc.py").read_text()


async def test_a_workspace_that_is_itself_ignored_is_still_searched(repo):
    git(repo.parent, "init")
    make(repo.parent, {".gitignore": "*\n"})

    assert await search(repo, "def add") == ["calc.py:1: def add(a, b):"]


async def test_a_repositorys_config_runs_nothing(repo):
    mark = repo.parent / "ran"
    git(repo, "init")
    git(repo, "add", ".")
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean", "filter.x.smudge", "diff.x.textconv"):
        git(repo, "config", key, f"touch {mark}; cat")
    make(repo, {".gitattributes": "* filter=x diff=x\n"})

    assert await search(repo, "a - b") == ["calc.py:2:     return a - b"]
    await output_of(repo, patch(FIX))

    assert not mark.exists()


async def test_results_are_capped_and_say_so(repo):
    make(repo, {f"{number:02}": "needle\n" * 30 for number in range(20)} | {"wide": f"{'x' * 9000}pin{'x' * 9000}"})

    lines, (wide,) = await search(repo, "needle"), await search(repo, "pin")

    assert len(lines) == 201 and "More lines of 00" in lines[20] and "More lines match" in lines[-1]
    assert len(wide) < 300 and "pin" in wide


async def test_a_name_that_is_not_utf8_does_not_break_a_search(repo):
    make(repo, {os.fsdecode(b"caf\xe9"): "needle"})

    assert await search(repo, "needle") == ["caf?:1: needle"]
