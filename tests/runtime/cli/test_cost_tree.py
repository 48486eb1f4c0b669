"""The cost table."""

import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from runtime import Totals, UsageReport
from runtime.cli.bills.tree import MAX_CHILDREN, cost_tree, draw_tree, format_cost
from runtime.cost.usage import Tally


def row(cost, calls=1, unknown=0):
    return Totals(calls=calls, unknown_calls=unknown, known_cost=cost, input_tokens=1000 * calls, output_tokens=calls)


def drawn(rows, width=80, **options):
    console = Console(file=io.StringIO(), width=width)
    console.print(cost_tree(UsageReport({(path, "a:b"): each for path, each in rows.items()}), **options))
    return console.file.getvalue()


def test_the_tree_has_own_and_subtree_cost_dearest_first():
    rows = {"team/triage": row("0.25"), "team/lead": row("0.25", 2), "team/lead/researcher": row("1.5", 3)}
    assert drawn(rows).splitlines() == [
        "Brick             Calls  Tokens    Own  Subtree  Share",
        "team                  6   6,006           $2.00   100% ████████",
        "├─ lead               5   5,005  $0.25    $1.75    88% ███████",
        "│  └─ researcher      3   3,003  $1.50    $1.50    75% ██████",
        "└─ triage             1   1,001  $0.25    $0.25    12% █",
        "Total: $2.00",
        "6 calls, 6,000 tokens in, 6 out",
    ]
    assert drawn(rows, ascii=True).isascii()


@pytest.mark.parametrize(
    ("totals", "text"),
    [
        (row("0"), "$0.00"),
        (row("1234.5"), "$1,234.50"),
        (row("0.000000000000000001"), "$0.000000000000000001"),
        (row("0.0125", 3, 1), "at least $0.0125, 1 call unknown"),
        (row("0", 2, 2), "at least $0.00, 2 calls unknown"),
    ],
)
def test_a_cost_is_written_exactly(totals, text):
    assert format_cost(totals) == text


def test_a_small_amount_keeps_its_digits_and_a_lower_bound_is_not_rounded_up():
    text = drawn({"tiny": row("0.00000001234"), "partly": row("0.9999999", 2, 1), "unpriced": row(0, 1, 1)})
    assert [line.split()[3] for line in text.splitlines()[1:4]] == ["≥$0.999999", "$0.000000012", "unknown"]


def test_names_are_text():
    text = drawn({"[red]a:smile:\x1b[2J\n\u202e": row(1)})
    assert "[red]a:smile:\\x1b[2J\\n\\u202e" in text


@pytest.mark.parametrize("path", ["team/" + "長い名前" * 12, "/".join(["level"] * 40)])
def test_long_and_deep_names_fold_and_figures_stay_whole(path):
    text = drawn({path: row("12345.678901", 1_000_000)})
    assert max(map(cell_len, text.splitlines())) <= 80
    assert text.count("$12,345.678901") == path.count("/") + 3


def test_a_very_long_list_ends_in_the_sum_of_the_rest():
    text = drawn({f"brick{n}": row(1) for n in range(MAX_CHILDREN + 7)})
    assert text.splitlines()[-3].split()[:5] == ["(7", "more)", "7", "7,007", "$7.00"]


def test_estimates_add_up_through_rows_of_one_name_and_those_that_are_not_shown():
    one, two = Tally().add(row(1)), Tally().add(row(2))
    rows = [(["team", f"run{n}"], one, two) for n in (0, *range(MAX_CHILDREN + 7))] + [(["team"], one, two)]
    console = Console(file=io.StringIO(), width=80)
    console.print(draw_tree("Run", rows, with_own=False, ascii=True))
    lines = [" ".join(line.split()) for line in console.file.getvalue().splitlines()]
    assert lines[1:3] == ["team 509 509,509 $509.00 $1,018.00 +100%", "|- run0 2 2,002 $2.00 $4.00 +100%"]
    assert lines[-4:-1] == ["`- (7 more) 7 7,007 $7.00 $14.00 +100%", "Total: $509.00", "Estimate: $1,018.00"]
