"""Price tables from TOML, JSON and CSV files, as people type them and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import io
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from runtime.cost.prices import Price, checked_key
from runtime.errors import ConfigError

MAX_FILE_BYTES = 5_000_000
FILE_VERSION = 1

_RATES = tuple(Price.model_fields)
_FIELDS = ("model", "provider", *_RATES)
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description", "source")
_HEADER_WITHIN_ROWS = 50
_DOLLAR_SIGN = re.compile(r"^(?:US\$|USD|\$)|(?:US\$|USD|\$)$", re.IGNORECASE)
_THOUSAND_OR_ONE = r"(?:1? ?k(?:tok)?|1[,. ]?000(?![,. ]?0)|thousand|(?:1 )?token)\b"
_ANOTHER_UNIT = re.compile(
    rf"(?:\bper[ _]|/) ?{_THOUSAND_OR_ONE}|[€£¥₹]|\b(?:EUR|euros?|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|cents?)\b",
    re.IGNORECASE,
)
_UNIT_OF_A_COLUMN = re.compile(
    r"[ _]?[(\[]?(?:US\$|USD|\$)?"
    rf"(?:[ _]?(?:per[ _]|/) ?(?:1? ?m(?:tok|illion)?|{_THOUSAND_OR_ONE})(?:[ _]tokens)?)?[)\]]?$",
    re.IGNORECASE,
)
"""As in `Input ($/1M)`."""
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""As 1,250, which is a decimal in one country and thousands in another."""
_NUMBER_WITH_MARK = {
    mark: re.compile(
        rf"\+?(\d+|[1-9]\d{{0,2}}([{groups} '\u2019]\d{{3}})+|(?=\{mark}\d))(\{mark}\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for mark, groups in (".,", ",.")
}


class _Row(NamedTuple):
    place: str
    """Where it is in the file, for messages."""
    cells: dict[str, Any]


class _Sheet(NamedTuple):
    rows: list[_Row]
    usual_mark: str | None = "."
    """The decimal mark that goes with the format, if one does."""


class _Pairs(tuple[tuple[str, Any], ...]):
    """A JSON object with any repeated keys still in it."""


def load_prices(path: str | os.PathLike[str]) -> dict[str, Price]:
    """Read a price table from a `.toml`, `.json` or `.csv` file. A fault is refused with its row and field."""
    file = Path(path)
    try:
        read = _READERS.get(file.suffix.lower())
        if read is None:
            raise ConfigError("its name must end in .toml, .json or .csv. Save a spreadsheet as CSV.")
        return _to_table(read(_read_text(file)))
    except ConfigError as error:
        problem = str(error)
    except OSError as error:
        problem = f"it cannot be read: {error.strerror}."
    except RecursionError:
        problem = "it is nested too deeply to be a price table."
    except (ValueError, InvalidOperation, csv.Error) as error:
        problem = f"it is not valid {file.suffix[1:].upper()}: {error}."
    raise ConfigError(f"The price file {file}: {problem}")


def _read_text(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"it is larger than {MAX_FILE_BYTES:,} bytes. Keep only the models that you use.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what Excel calls plain CSV
    if "\0" in text:
        raise ConfigError("it is not text in a known encoding. Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")


# From each format to rows


def _read_toml(text: str) -> _Sheet:
    return _Sheet(list(_entries(tomllib.loads(text, parse_float=Decimal))))


def _read_json(text: str) -> _Sheet:
    document = json.loads(text, parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_Pairs)
    return _Sheet(list(_entries(document)))


def _entries(document: object) -> Iterator[_Row]:
    """From a mapping by model, or a list of entries that each name theirs."""
    if isinstance(document, list):
        for number, entry in enumerate(document, 1):
            yield _row(f"entry {number}", _pairs(entry, f"entry {number}"))
        return
    for key, entry in _pairs(document, "it"):
        if _field(key) != "version":
            place = f"entry {key!r:.200}"
            yield _row(place, [("model", key), *_pairs(entry, place)])
        elif str(entry) not in (f"{FILE_VERSION}", f"{FILE_VERSION}.0"):
            raise ConfigError(f"it has version {entry!s:.20}, and this release reads version {FILE_VERSION}.")


def _pairs(value: object, place: str) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        return value.items()
    if not isinstance(value, _Pairs):
        raise ConfigError(f"{place} must be a table of prices, as in 'provider:model': input = 2, output = 10.")
    return value


def _read_csv(text: str) -> _Sheet:
    delimiter, header_line, header = _find_header(text)
    names = [_field(cell) for cell in header]
    for line, words in enumerate(text.split("\n", header_line)[:header_line], 1):
        if unit := _ANOTHER_UNIT.search(words):
            raise ConfigError(
                f"row {line} says {unit[0]!r}, and prices are read as dollars per million tokens. "
                "Convert them, and change or remove those words."
            )
    _row(f"row {header_line}", [(cell, None) for cell in header if cell.strip()])
    records = [
        (line, cells)
        for line, cells in _records(text, delimiter, strict=True)
        if line > header_line and [_field(cell) for cell in cells] != names
    ]
    # A delimiter at the end of every row is a habit. One cell too many in some rows is a comma inside a number.
    width = max(len(header), min((len(cells) for _, cells in records), default=0))
    rows = []
    for line, cells in records:
        named = dict(enumerate(names))
        if len(cells) > width or any(cell.strip() and not named.get(index) for index, cell in enumerate(cells)):
            raise ConfigError(
                f"row {line} has more cells than the header has names. Put quotes around a number with a comma in it."
            )
        rows.append(_Row(f"row {line}", dict(zip(names, cells, strict=False))))
    return _Sheet(rows, None if delimiter == ";" else ".")


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The first row that names two of our columns, below any title. It tells the delimiter too."""
    start = "\n".join(text.split("\n", _HEADER_WITHIN_ROWS)[:_HEADER_WITHIN_ROWS])
    for delimiter in ",;\t|":
        for line, cells in _records(start, delimiter):
            if sum(_field(cell) in _FIELDS for cell in cells) >= 2:
                return delimiter, line, cells
    raise ConfigError(f"none of its first {_HEADER_WITHIN_ROWS} rows is a header such as model,input,output.")


def _records(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither empty nor a comment, numbered as a spreadsheet shows them."""
    number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip() and not cells[0].startswith("#"):
                yield number, cells
    except csv.Error as error:
        raise ConfigError(f"row {number + 1} cannot be read: {error}. Check its quotes.") from None


_READERS: dict[str, Callable[[str], _Sheet]] = {
    ".toml": _read_toml,
    ".json": _read_json,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".txt": _read_csv,
}


def _field(name: str) -> str:
    """`Cache Read`, `cache-read` and `cacheRead` are all `cache_read`."""
    letters = re.sub(r"[\s_\-\u200b\ufeff]", "", _UNIT_OF_A_COLUMN.sub("", name[:200])).lower()
    return _BY_LETTERS.get(letters, letters)


_BY_LETTERS = {name.replace("_", ""): name for name in _FIELDS}


def _row(place: str, pairs: Iterable[tuple[str, Any]]) -> _Row:
    cells: dict[str, Any] = {}
    for name, value in pairs:
        field = _field(name)
        if field not in _FIELDS + _REMARKS or _ANOTHER_UNIT.search(name[:200].replace("_", " ")):
            guess = "".join(f" Did you mean {each!r}?" for each in get_close_matches(field[:60], _FIELDS, 1))
            raise ConfigError(
                f"{place} has the unknown field {name!r:.60}.{guess} They are {', '.join(_FIELDS)}, note."
            )
        if field in cells:
            raise ConfigError(f"{place} has the field {field!r} twice. Remove one.")
        cells[field] = value
    return _Row(place, cells)


# From rows to prices


def _to_table(sheet: _Sheet) -> dict[str, Price]:
    if not sheet.rows:
        raise ConfigError("it has no prices.")
    mark = _decimal_mark(sheet)
    found: dict[str, tuple[str, Price]] = {}
    for row in sheet.rows:
        model, price = _model(row), _price(row, mark)
        place, first = found.setdefault(model, (row.place, price))
        if first != price:
            raise ConfigError(f"{place} and {row.place} give {model!r} different prices. Remove one.")
    return {model: price for model, (_, price) in found.items()}


def _model(row: _Row) -> str:
    provider, model = (str(row.cells.get(name) or "").strip() for name in ("provider", "model"))
    if provider and not model.lower().startswith(f"{provider.lower()}:"):
        model = f"{provider}:{model}"
    try:
        return checked_key(model)
    except ConfigError as error:
        raise ConfigError(f"{row.place}, field 'model': {error}") from None


def _price(row: _Row, mark: str | None) -> Price:
    rates = {}
    for name in _RATES:
        cell = row.cells.get(name)
        try:
            if cell is not None and str(cell).strip():
                rates[name] = _amount(cell, mark)
            elif Price.model_fields[name].is_required():
                raise ConfigError("it is missing. Give dollars per million tokens, or 0 if they are free.")
        except ConfigError as error:
            raise ConfigError(f"{row.place}, field {name!r}: {error}") from None
    try:
        return Price(**rates)
    except ConfigError as error:
        raise ConfigError(f"{row.place}: {error}") from None


def _amount(cell: object, mark: str | None) -> Decimal:
    if isinstance(cell, (int, Decimal)) and not isinstance(cell, bool):
        return Decimal(cell)
    digits = _digits(cell) if isinstance(cell, str) else ""
    readings = _readings(digits)
    if _EITHER_WAY.fullmatch(digits):
        if mark is None or mark not in digits:
            small, large = sorted(readings.values())
            raise ConfigError(f"{cell!r} could mean {small} or {large}. Write {small}0 or {large}.")
        return readings[mark]
    if not readings:
        problem = "is negative" if re.match(r"[-\u2212(]\D{0,4}\d", digits) else "is not an amount in dollars"
        raise ConfigError(f"{cell!r:.60} {problem}. Give dollars per million tokens, such as 2.50.")
    return next(iter(readings.values()))


def _decimal_mark(sheet: _Sheet) -> str | None:
    """The one that the file's unmistakable numbers use. `None` if they disagree, or nothing tells."""
    cells = (row.cells.get(name) for row in sheet.rows for name in _RATES)
    readings = (_readings(_digits(cell)) for cell in cells if isinstance(cell, str))
    marks = {next(iter(each)) for each in readings if len(each) == 1}
    return sheet.usual_mark if not marks else marks.pop() if len(marks) == 1 else None


def _digits(cell: str) -> str:
    return _DOLLAR_SIGN.sub("", " ".join(cell.split()).removeprefix("'"), count=1).strip()


def _readings(digits: str) -> dict[str, Decimal]:
    """The number under each decimal mark that it makes sense with."""
    return {
        mark: Decimal(re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", "."))
        for mark, number in _NUMBER_WITH_MARK.items()
        if number.fullmatch(digits)
    }
