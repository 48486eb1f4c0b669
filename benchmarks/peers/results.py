"""What a suite hands back. It is plain JSON, so that the page can be written later, or elsewhere."""

import os
import platform
import re
import sqlite3
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.peers.frameworks import FRAMEWORKS

VERSION = 1
Results = dict[str, Any]


def setting(frameworks: set[str]) -> Results:
    """Where, when and with what the figures are taken."""
    packages = [name for key, each in FRAMEWORKS.items() if key in frameworks for name in each.packages]
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": f"{_processor()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        "load": round(os.getloadavg()[0], 1),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "versions": {name: version(name) for name in packages},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return found[1] if found else platform.processor() or "unknown processor"


def amount(value: float, unit: str) -> str:
    """Three significant digits, or all that come before the point."""
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def table(lines: list[list[str]]) -> str:
    """Markdown, padded to be read in a terminal too. The first line is the heading."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
