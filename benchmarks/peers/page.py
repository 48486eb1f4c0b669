"""Writes results into docs/performance.md, each suite's between its own markers, and draws the chart."""

import textwrap
from pathlib import Path

from benchmarks.peers.chart import TITLE, chart
from benchmarks.peers.comparison import compare_table, full_table
from benchmarks.peers.growth import growth_table
from benchmarks.peers.results import Results

PAGE, CHART = "performance.md", "images/performance.svg"
TABLES = {"compare": compare_table, "growth": growth_table, "full": full_table}


def publish(suites: dict[str, Results], docs: Path) -> None:
    """The sections of other suites stay as they are."""
    text = (docs / PAGE).read_text("utf-8")
    for name, results in suites.items():
        picture = [f"![{TITLE}]({CHART})"] if name == "compare" else []
        text = _replaced(text, name, "\n\n".join([*picture, TABLES[name](results), caption(results)]))
    if "compare" in suites:
        (docs / CHART).parent.mkdir(exist_ok=True)
        (docs / CHART).write_text(chart(suites["compare"]), "utf-8")
    (docs / PAGE).write_text(text, "utf-8")


def caption(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    rounds = "One round" if results["rounds"] == 1 else f"Medians of {results['rounds']} rounds"
    scale = "" if results["scale"] == 1 else f", at {results['scale']:g} times the usual sizes,"
    words = (
        f"{rounds}{scale} on {results['date']}. {results['machine']}, with a load of {results['load']} at the start. "
        f"Python {results['python']}, SQLite {results['sqlite']}, {versions}."
    )
    return textwrap.fill(words, 120, break_on_hyphens=False)


def _replaced(text: str, name: str, section: str) -> str:
    start, end = f"<!-- {name}: start -->", f"<!-- {name}: end -->"
    before, _, rest = text.partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{PAGE} has no place for these figures. Add the lines {start} and {end}.")
    return f"{before}{start}\n\n{section}\n\n{end}{after}"
