"""An event as a database row. Large parts are kept once a run, by their hash, however often they are passed on."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple
from zlib import crc32

from runtime.data import jsontext
from runtime.journal.events import EVENT_CLASSES, RunEvent

LARGE = 4096
_IN_COLUMNS = {"type", "run_id", "seq"}
_PARTS = "$parts"

_Place = list[str | int]


class Row(NamedTuple):
    seq: int
    type: str
    body: str
    checksum: int


def to_row(event: RunEvent, parts: dict[str, str]) -> Row:
    """The row for `event`. The large parts that it refers to are added to `parts`, as JSON by hash."""
    body = jsontext.dump_model(event, exclude=_IN_COLUMNS, exclude_defaults=True)
    if len(body) > LARGE:
        fields = jsontext.loads(body)
        cuts: list[tuple[_Place, str]] = []
        for name, value in fields.items():
            # Long strings go first, since they recur in other wrappings; then the field, if it is still large.
            value = _cut_strings(value, [name], cuts, parts)
            fields[name] = _cut(text, [name], cuts, parts) if len(text := jsontext.dumps(value)) > LARGE else value
        body = jsontext.dumps(fields | {_PARTS: cuts})
    return Row(event.seq, event.type, body, crc32(body.encode()))


def from_row(run_id: str, row: Row, find_part: Callable[[str], str]) -> RunEvent:
    """Raises `ValueError` or `LookupError` if the row is damaged."""
    seq, type, body, checksum = row
    if not isinstance(body, str) or crc32(body.encode()) != checksum:
        raise ValueError("it fails its checksum")
    fields = jsontext.loads(body)
    for place, digest in reversed(fields.pop(_PARTS, ())):
        holder = fields
        for step in place[:-1]:
            holder = holder[step]
        holder[place[-1]] = find_part(digest)
    fields["run_id"], fields["seq"] = run_id, seq
    return EVENT_CLASSES[type].model_validate(fields)


def part_reader(find_text: Callable[[str], str | None]) -> Callable[[str], Any]:
    """Reads and checks each part once. Strings are then shared, so a journal in memory is no larger than on disk."""
    strings: dict[str, str] = {}

    def find_part(digest: str) -> Any:
        if digest in strings:
            return strings[digest]
        text = find_text(digest)
        if not isinstance(text, str) or _digest(text) != digest:
            raise ValueError("a large value that it refers to is missing or changed")
        value = jsontext.loads(text)
        if isinstance(value, str):
            strings[digest] = value
        return value

    return find_part


def _cut_strings(value: Any, place: _Place, cuts: list[tuple[_Place, str]], parts: dict[str, str]) -> Any:
    if isinstance(value, str) and len(value) > LARGE:
        return _cut(jsontext.dumps(value), place, cuts, parts)
    if isinstance(value, dict):
        return {key: _cut_strings(each, [*place, key], cuts, parts) for key, each in value.items()}
    if isinstance(value, list):
        return [_cut_strings(each, [*place, index], cuts, parts) for index, each in enumerate(value)]
    return value


def _cut(text: str, place: _Place, cuts: list[tuple[_Place, str]], parts: dict[str, str]) -> Any:
    digest = _digest(text)
    parts[digest] = text
    cuts.append((place, digest))
    return None


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
