from pathlib import Path

import pytest

from tests.support.cli import bricks, paste

TEAM = f"{Path(__file__).parents[2] / 'examples' / 'support.py'}:team"


@pytest.mark.parametrize(
    ("question", "specialist", "answer"),
    [
        ("Where is order 1042?", "orders", "office chair"),
        ("Has parcel 999 shipped?", "orders", "There is no order 999"),
        ("Hello!", "general", "I can help"),
    ],
)
def test_the_stand_in_reacts_to_the_question_and_says_what_it_is(tmp_path, question, specialist, answer):
    run = bricks("run", TEAM, question, cwd=tmp_path)
    assert (run.code, answer in run.out) == (0, True)
    assert "prices are stand-ins" in run.err
    assert f"support/{specialist}" in run.err
    assert "Total: $0.00" in run.err


@pytest.mark.parametrize(
    ("command", "answer"), [("approve", "Refunded $89.00"), ("deny", "could not make that refund")]
)
def test_a_refund_waits_for_a_decision(tmp_path, command, answer):
    run = bricks("run", TEAM, "I was charged twice for order 1043", cwd=tmp_path)
    assert run.code == 3
    assert answer in paste(run.err, command, cwd=tmp_path).out


def test_a_model_that_is_given_replaces_the_stand_in(tmp_path):
    run = bricks("run", TEAM, "Hello!", "--model", "anthropic:some-model", cwd=tmp_path)
    assert (run.code, "ANTHROPIC_API_KEY" in run.err, "stand" in run.err) == (2, True, False)
