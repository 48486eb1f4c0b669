"""Whatever a run proposes, `git apply` takes the one patch that is made of it."""

import difflib
import random
import subprocess

import pytest

from bricks.coding import Workspace
from bricks.coding.proposals import one_patch
from tests.support.coding import make, new_file

RENAME = "diff --git a/f b/g\nrename from f\nrename to g\n"
DELETE = "--- a/f\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-b\n"


def edit(*lines):
    return "--- a/f\n+++ b/f\n@@ -1 +1 @@\n" + "".join(f"{line}\n" for line in lines)


def applied(folder, diffs):
    patch, notes = one_patch(diffs, Workspace(folder))
    subprocess.run(["git", "apply"], cwd=folder, input=patch, check=True, capture_output=True)
    return {
        each.relative_to(folder).as_posix(): each.read_text() for each in folder.rglob("*") if each.is_file()
    }, notes


@pytest.mark.parametrize(
    ("diffs", "files", "warns"),
    [
        pytest.param([edit("-a", "+x"), edit("-b", "+y")], {"f": "x\ny\n"}, False, id="neighbouring lines"),
        pytest.param([edit(" a", "+x")] * 2, {"f": "a\nx\nb\n"}, False, id="sent twice"),
        pytest.param([edit("-a", "+x"), edit("-a", "+y")], {"f": "y\nb\n"}, True, id="revised"),
        pytest.param([edit(" a", "+x"), edit(" a", "+y")], {"f": "a\ny\nb\n"}, True, id="revised insertion"),
        pytest.param([new_file('n "1'), new_file('n "1', "x")], {"f": "a\nb\n", 'n "1': "x\n"}, True, id="made twice"),
        pytest.param([new_file("n"), new_file("n/m")], {"f": "a\nb\n", "n/m": "new\n"}, True, id="file, then folder"),
        pytest.param([edit("-a", "+x"), DELETE], {}, True, id="changed, then deleted"),
        pytest.param([RENAME], {"g": "a\nb\n"}, False, id="renamed"),
        pytest.param([RENAME, edit("-a", "+x")], {"f": "x\nb\n"}, True, id="renamed, then changed"),
        pytest.param([edit("-q", "+x"), edit("-b", "+y")], {"f": "a\ny\n"}, True, id="stale"),
    ],
)
def test_proposals_add_up_and_the_later_one_holds(tmp_path, diffs, files, warns):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)

    found, notes = applied(make(tmp_path / "sub" / "a folder", {"f": "a\nb\n"}), diffs)

    assert (found, bool(notes)) == (files, warns)


def test_random_edits_of_different_lines_all_land(tmp_path):
    chance, old = random.Random(8), [f"{number}\n" for number in range(8)]
    for _ in range(15):
        both, diffs = [[line] for line in old], []
        for at in chance.sample(range(8), 3):
            both[at] = chance.choice([[], [f"x{at}\n"], [old[at], f"y{at}\n"]])
            diffs.append("".join(difflib.unified_diff(old, [*old[:at], *both[at], *old[at + 1 :]], "a/f", "b/f")))

        found = applied(make(tmp_path, {"f": "".join(old)}), diffs)

        assert found == ({"f": "".join(line for lines in both for line in lines)}, [])
