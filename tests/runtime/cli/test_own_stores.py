"""A team whose module names a store that is not the default one."""

import pytest

from tests.support.cli import bricks, team

MODULE = """
from bricks import Brick
from bricks.testing import ScriptedProvider
from runtime import Runtime

print("loading")
runtime = Runtime(store="runs.db")
team = Brick("own", model=ScriptedProvider(["hello"]))
"""
TARGET = ("--target", "own.py:team")
REMEDY = "name it with --store, or the team with --target file.py:name."


@pytest.fixture
def command(tmp_path):
    (tmp_path / "own.py").write_text(MODULE)
    assert bricks("run", "own.py:team", "x", "--run-id", "r", cwd=tmp_path).code == 0
    return lambda *arguments: bricks(*arguments, cwd=tmp_path)


def test_a_command_that_looks_in_the_default_store_names_the_remedy(command):
    assert REMEDY in command("resume", "r").err
    assert REMEDY in command("cost").err
    assert REMEDY in command("runs").out
    assert command("run", team("echo"), "x").code == 0  # now the default store exists
    for name in ("approve", "cost"):
        refused = command(name, "r")
        assert (refused.code, REMEDY in refused.err) == (2, True)


def test_the_target_leads_to_the_store_and_what_it_prints_stays_out_of_the_output(command):
    assert [run["run_id"] for run in command("runs", "--json", *TARGET).json] == ["r"]
    assert command("cost", "--json", *TARGET).json["totals"]["calls"] == 1
    assert command("prune", *TARGET).out == "Pruned 1 run. Cost records are kept.\n"
    assert command("runs", "--store", "other.db", *TARGET).out == "There are no runs in other.db.\n"
