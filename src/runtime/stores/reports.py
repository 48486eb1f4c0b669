"""Questions about many runs, answered from the indexes without reading a journal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from runtime.stores.base import RunInfo, RunState
from runtime.stores.database import Connection
from runtime.stores.indexes import join_cost
from runtime.usage import Totals, UsageReport

_SUMMED = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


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
    tests, parameters = _having_tags("run", tags)
    for test, moment in (("at >= ?", since), ("at < ?", until)):
        if moment is not None:
            tests.append(test)
            parameters.append((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    rows = db.execute(
        "SELECT path, model, COUNT(*), COUNT(cost_nanos), SUM(cost_nanos), SUM(cost_attos), "
        f"{', '.join(f'COALESCE(SUM({name}), 0)' for name in _SUMMED)} FROM calls {_where(tests)} GROUP BY path, model",
        parameters,
    ).fetchall()
    return UsageReport(
        {
            (path, model): Totals(
                calls=calls,
                unknown_calls=calls - known,
                known_cost=join_cost(nanos, attos),
                **dict(zip(_SUMMED, tokens, strict=True)),
            )
            for path, model, calls, known, nanos, attos, *tokens in rows
        }
    )


def _having_tags(column: str, tags: Mapping[str, str]) -> tuple[list[str], list[Any]]:
    tests = [f"{column} IN (SELECT run FROM tags WHERE name = ? AND value = ?)"] * len(tags)
    return tests, [text for tag in tags.items() for text in tag]


def _where(tests: list[str]) -> str:
    return f"WHERE {' AND '.join(tests)}" if tests else ""
