"""Measures framework overhead. Exits with 1 if a target is missed or a benchmark fails.

compare   beside the best peer of each workload, against the targets (the default)
growth    this project alone, at one size and at ten times that size
full      beside all four peers and a bare loop, which is slow
NAME      the script benchmarks/NAME.py
all       all of these
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.comparison import compare, full
from benchmarks.peers.growth import growth
from benchmarks.peers.page import TABLES, caption, publish
from benchmarks.peers.results import VERSION, Results
from benchmarks.peers.worker import ROOT, MeasurementFailed
from benchmarks.peers.workloads import WORKLOADS

SUITES = {"compare": compare, "growth": growth, "full": full}
SCRIPTS = {path.stem: path for path in sorted((ROOT / "benchmarks").glob("[!_]*.py"))}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/benchmark",
        description=__doc__,
        epilog=f"Scripts: {', '.join(SCRIPTS)}. What follows -- is passed to them.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run, in order")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the suites' results here")
    parser.add_argument("--publish", action="store_true", help="write the tables and the chart into docs/")
    parser.add_argument("--from", type=Path, dest="saved", metavar="FILE", help="take results from --json's file")
    parser.add_argument("--rounds", type=int, metavar="N", help="3 for compare and 1 for the others by default")
    parser.add_argument("--only", metavar="TEXT", help=f"workloads with this in their name: {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, metavar="FACTOR", help="multiply every size, as in 0.1")
    return parser


def _check(options: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after minutes of measuring."""
    if unknown := [name for name in options.names if name not in (*SUITES, *SCRIPTS, "all")]:
        raise ValueError(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join([*SUITES, *SCRIPTS])}, all.")
    if any(value is not None and not 0 < value <= 100 for value in (options.rounds, options.scale)):
        raise ValueError("--rounds and --scale must be above 0 and at most 100.")
    if options.only and not any(options.only in name for name in WORKLOADS):
        raise ValueError(f"No workload has {options.only!r} in its name. They are {', '.join(WORKLOADS)}.")
    if options.publish and (options.only or options.scale):
        raise ValueError("--publish needs every workload at its usual size. Leave out --only and --scale.")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise ValueError(f"--json needs the path of a file in a folder that exists, not {options.json}.")
    if options.saved and (options.names or options.json):
        raise ValueError("--from measures nothing. Leave out the names and --json.")


def _load(file: Path, to_publish: bool) -> dict[str, Results]:
    try:
        saved = json.loads(file.read_text("utf-8"))
    except json.JSONDecodeError:
        saved = None
    if not isinstance(saved, dict) or saved.get("version") != VERSION:
        raise ValueError(f"{file} does not hold results of version {VERSION}. Write it again with --json.")
    if to_publish and saved["partial"]:
        raise ValueError(f"{file} was measured with --only or --scale, so it cannot be published.")
    return saved["suites"]


def _report(name: str, results: Results) -> list[str]:
    """Print a suite's table and return its misses."""
    print(f"\n{TABLES[name](results)}\n\n{caption(results)}\n", flush=True)
    return [f"{name}: {row['label']}" for row in results["rows"] if not row["met"]]


def _run_script(name: str, arguments: list[str]) -> list[str]:
    """The scripts use the project's extras and test dependencies, so they run in the developers' environment."""
    status = subprocess.call([ROOT / "scripts/setup", "dev"])
    status = status or subprocess.call([ROOT / ".venv/bin/python", SCRIPTS[name], *arguments])
    return [f"{name}: exit status {status}"] if status else []


def _run(options: argparse.Namespace, passed_on: list[str]) -> list[str]:
    """Each suite is saved as it ends, so that a later failure loses nothing."""
    given = {name: value for name in ("rounds", "only", "scale") if (value := getattr(options, name))}
    saved = {"version": VERSION, "partial": bool(options.only or options.scale), "suites": {}}
    misses = []
    for name in [*SUITES, *SCRIPTS] if "all" in options.names else options.names or ["compare"]:
        print(f"== {name}", flush=True)
        if name not in SUITES:
            misses += _run_script(name, passed_on)
            continue
        try:
            results = saved["suites"][name] = SUITES[name](**given)
        except MeasurementFailed as error:
            print(error, file=sys.stderr)
            misses.append(f"{name}: failed")
            continue
        misses += _report(name, results)
        if options.json:
            options.json.write_text(json.dumps(saved, indent=1) + "\n", "utf-8")
        if options.publish:
            publish({name: results}, ROOT / "docs")
    return misses


def _show_saved(options: argparse.Namespace) -> list[str]:
    suites = _load(options.saved, options.publish)
    if options.publish:
        publish(suites, ROOT / "docs")
    return [miss for name, results in suites.items() for miss in _report(name, results)]


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    options = parser.parse_intermixed_args(arguments[:split])
    try:
        _check(options)
        misses = _show_saved(options) if options.saved else _run(options, arguments[split + 1 :])
    except (ValueError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    if misses:
        print("Missed or failed:", *misses, sep="\n  ")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
