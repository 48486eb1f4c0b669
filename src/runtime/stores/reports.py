"""Questions about many runs, answered from the indexes without reading a journal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, tzinfo
from functools import cache
from typing import Any, NamedTuple

from runtime.errors import ConfigError, NotFound
from runtime.money import EXACT
from runtime.prices import Price
from runtime.stores import periods
from runtime.stores.base import RunInfo, RunState
from runtime.stores.database import Connection
from runtime.stores.indexes import TOKEN_COLUMNS, join_cost
from runtime.usage import Tally, Usage, UsageReport

DIMENSIONS = ("brick", "model", "run", "day", "month", "tag:NAME")
_SUMS = "COUNT(*), COUNT(cost_nanos), SUM(cost_nanos), SUM(cost_attos), " + ", ".join(
    f"COALESCE(SUM({name}), 0)" for name in TOKEN_COLUMNS
)


@dataclass(frozen=True)
class Selection:
    """Which calls a report covers: from `since` up to but not at `until`, both in `zone` unless they name another."""

    run_id: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    since: date | None = None
    until: date | None = None
    zone: tzinfo = UTC


class Tariff(NamedTuple):
    """Another model's prices, to put on the stored tokens."""

    price: Callable[[int, datetime], Price | None]
    """Of a request with so many input tokens, at that time."""
    above_tokens: Sequence[int] = ()
    every_seconds: int | None = None
    """These two say where the price can change."""


class Group(NamedTuple):
    """One row of a report."""

    key: tuple[str | None, ...]
    """Its value in each dimension; `None` for a tag that its runs lack."""
    actual: Tally
    estimate: Tally | None


def list_runs(
    db: Connection, is_alive: Callable[[str], bool], status: RunState | None, tags: Mapping[str, str], limit: int | None
) -> list[RunInfo]:
    tests, parameters = _having_tags("key", tags)
    needs_owner = status in ("running", "interrupted")
    if status is not None:
        tests.append("status = ?")
        parameters.append("running" if needs_owner else status)
    rows = db.execute(
        "SELECT key, id, name, status, created_at, updated_at, owner, pruned FROM runs "
        f"{_where(tests)} ORDER BY key DESC {f'LIMIT {limit:d}' if limit and not needs_owner else ''}",
        parameters,
    ).fetchall()
    is_alive = cache(is_alive)
    runs = [
        RunInfo(
            run_id=run_id,
            name=name,
            status="interrupted" if state == "running" and not (owner and is_alive(owner)) else state,
            created_at=datetime.fromtimestamp(created_at, UTC),
            updated_at=datetime.fromtimestamp(updated_at, UTC),
            tags=dict(db.execute("SELECT name, value FROM tags WHERE run = ?", (key,)).fetchall()),
            pruned=pruned,
        )
        for key, run_id, name, state, created_at, updated_at, owner, pruned in rows
    ]
    return [each for each in runs if status in (None, each.status)][:limit]


def sum_usage(db: Connection, tags: Mapping[str, str], since: datetime | None, until: datetime | None) -> UsageReport:
    groups = group_calls(db, Selection(tags=tags, since=since, until=until), ("brick", "model"))
    return UsageReport({(str(path), str(model)): actual for (path, model), actual, _ in groups})


def group_calls(
    db: Connection, selection: Selection, by: Sequence[str], tariff: Tariff | None = None
) -> Iterator[Group]:
    """The selected calls summed by `DIMENSIONS`, in the order of those. Faults are raised before the first row."""
    tests, parameters = _selecting(db, selection)
    columns = [_column(db, name, index, selection.zone) for index, name in enumerate(by)]
    joins = [column.join for column in columns]
    # Calls that another model would price alike are summed by the database, and priced as one.
    steps = [] if tariff is None else _steps(tariff)
    sums = _SUMS if tariff is None else f"{_SUMS}, COUNT(input_tokens), MIN(input_tokens), MIN(at)"
    cursor = db.execute(
        f"SELECT {', '.join(column.shown for column in columns)}, {sums} FROM calls {' '.join(joins)} {_where(tests)} "
        f"GROUP BY {', '.join([*(column.grouped for column in columns), *steps])} "
        f"ORDER BY {', '.join([*(column.grouped for column in columns), *steps])}",
        [*(name.removeprefix("tag:") for name in by if name.startswith("tag:")), *parameters],
    )
    return _groups(iter(cursor.fetchone, None), columns, tariff)


class _Column(NamedTuple):
    grouped: str
    shown: str
    join: str = ""
    label: Callable[[Any], str] | None = None


def _column(db: Connection, name: str, index: int, zone: tzinfo) -> _Column:
    if name in ("brick", "model"):
        column = "path" if name == "brick" else "model"
        return _Column(column, column)
    if name == "run":
        return _Column("calls.run", "(SELECT id FROM runs WHERE key = calls.run)")
    if name in ("day", "month"):
        number = (periods.day_number if name == "day" else periods.month_number)(db, zone)
        return _Column(number, number, label=periods.day_name if name == "day" else periods.month_name)
    if name.startswith("tag:") and name != "tag:":
        tag = f"tag{index}"
        return _Column(
            f"{tag}.value", f"{tag}.value", f"LEFT JOIN tags {tag} ON {tag}.run = calls.run AND {tag}.name = ?"
        )
    raise ConfigError(f"Costs cannot be grouped by {name!r:.60}. Choose from {', '.join(DIMENSIONS)}.")


def _steps(tariff: Tariff) -> list[str]:
    steps = [f"input_tokens > {tokens:d}" for tokens in tariff.above_tokens]
    return [*steps, f"CAST(at / {tariff.every_seconds:d} AS INTEGER)"] if tariff.every_seconds else steps


def _groups(rows: Iterator[Any], columns: Sequence[_Column], tariff: Tariff | None) -> Iterator[Group]:
    width, group, key = len(columns), None, None
    for row in rows:
        actual = _tally(*row[width : width + 4 + len(TOKEN_COLUMNS)])
        if group is not None and row[:width] == key:
            group.actual.add(actual)
        else:
            if group is not None:
                yield group
            key = row[:width]
            labels = tuple(each.label(value) if each.label else value for each, value in zip(columns, key, strict=True))
            group = Group(labels, actual, None if tariff is None else Tally())
        if tariff is not None and group.estimate is not None:
            _add_estimate(group.estimate, tariff, actual.calls, row[width + 4 :])
    if group is not None:
        yield group


def _tally(calls: int, known: int, nanos: int | None, attos: int | None, *tokens: int) -> Tally:
    tally = Tally()
    tally.calls, tally.unknown_calls, tally.known_cost = calls, calls - known, join_cost(nanos, attos)
    for name, count in zip(TOKEN_COLUMNS, tokens, strict=True):
        if name in Tally.__slots__:
            setattr(tally, name, count)
    return tally


def _add_estimate(estimate: Tally, tariff: Tariff, calls: int, sums: Sequence[Any]) -> None:
    *tokens, counted, input_tokens, at = sums
    price = tariff.price(input_tokens, datetime.fromtimestamp(at, UTC)) if counted else None
    estimate.calls += calls
    estimate.unknown_calls += calls if price is None else calls - counted
    if price is not None:
        usage = Usage.model_construct(**dict(zip(TOKEN_COLUMNS, tokens, strict=True)))
        estimate.known_cost = EXACT.add(estimate.known_cost, price.cost(usage))


def _selecting(db: Connection, selection: Selection) -> tuple[list[str], list[Any]]:
    tests, parameters = _having_tags("calls.run", selection.tags)
    if selection.run_id is not None:
        row = db.execute("SELECT key FROM runs WHERE id = ?", (selection.run_id,)).fetchone()
        if row is None:
            raise NotFound(f"There is no run {selection.run_id!r} in this store. `bricks runs` lists them.")
        tests.append("calls.run = ?")
        parameters.append(row[0])
    since = periods.timestamp(selection.since, selection.zone, "since")
    until = periods.timestamp(selection.until, selection.zone, "until")
    if since is not None and until is not None and since >= until:
        raise ConfigError("`since` must be before `until`, which is the first moment that a report leaves out.")
    for test, moment in (("at >= ?", since), ("at < ?", until)):
        if moment is not None:
            tests.append(test)
            parameters.append(moment)
    return tests, parameters


def _having_tags(column: str, tags: Mapping[str, str]) -> tuple[list[str], list[Any]]:
    tests = [f"{column} IN (SELECT run FROM tags WHERE name = ? AND value = ?)"] * len(tags)
    return tests, [text for tag in tags.items() for text in tag]


def _where(tests: list[str]) -> str:
    return f"WHERE {' AND '.join(tests)}" if tests else ""
