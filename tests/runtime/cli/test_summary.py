"""`bricks show --summary`."""

import json

import pytest

from tests.support.cli import bricks, paste, team


@pytest.fixture
def summary_of(tmp_path):
    def summary_of(name, items, *flags):
        bricks("run", team(name), json.dumps(items), "--input-json", "--run-id", "r", *flags, cwd=tmp_path)
        return summary(tmp_path)

    return summary_of


def summary(folder):
    shown = bricks("show", "r", "--summary", cwd=folder)
    assert (shown.code, shown.err) == (0, "")
    return [" ".join(line.split()) for line in shown.out.splitlines()]


def test_it_counts_all_failures_and_lists_the_first_where_they_began(summary_of):
    lines = summary_of("lenient", list(range(50)))
    assert lines[0] == "25 invocations failed, of which these are the first 20:"
    assert lines[1:21] == [f"✗ lenient/item[{n}]/check ValueError: {n} is odd" for n in range(1, 40, 2)]
    assert (len(lines), lines[-1].startswith("✓ done 50 steps")) == (23, True)


def test_a_failure_that_a_resume_mended_is_gone(summary_of, tmp_path):
    lines = summary_of("strict", [0, 1])
    assert lines[:3] == ["1 invocation failed:", "✗ strict/item[1]/check ValueError: 1 is odd", ""]
    assert lines[3].startswith("✗ failed")
    assert bricks("show", "r", "--summary", "--follow", cwd=tmp_path).code == 1
    (tmp_path / "go").touch()
    assert bricks("resume", "r", cwd=tmp_path).code == 0
    assert [line[:6] for line in summary(tmp_path)] == ["✓ done"]


def test_a_stopped_run_has_its_reason_and_its_bill(summary_of):
    text = "\n".join(summary_of("each", ["a"] * 3, "--budget", "0"))
    assert text.startswith("! each ")
    assert "budget" in text.splitlines()[0]
    assert "\n! stopped" in text


def test_it_spells_out_only_the_first_requests(summary_of, tmp_path):
    text = "\n".join(summary_of("payroll", ["x"] * 7))
    assert (text.startswith("! paused"), text.count("asks to run pay"), "Total: $0.14" in text) == (True, 5, True)
    assert "These are the first 5 of 7 requests." in text
    assert paste(f"  {text.splitlines()[-1]}", "show", cwd=tmp_path).out.count("asks to run pay") == 7


@pytest.mark.parametrize(("flags", "message"), [(["--json"], "give --json without it"), ([], "no run 'r'")])
def test_wrong_usage_is_one_message(tmp_path, flags, message):
    refused = bricks("show", "r", "--summary", *flags, cwd=tmp_path)
    assert (refused.code, refused.out, message in refused.err) == (2, "", True)
