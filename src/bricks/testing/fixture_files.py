"""Reads recordings, however an editor or a checkout has saved them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bricks.testing.steps import VERSION
from runtime.errors import ConfigError, list_problems

M = TypeVar("M", bound=BaseModel)

MAX_FIXTURE_BYTES = 256 * 1024 * 1024
_REMEDY = "Mend it, or record it again."
_BLANKS = re.compile(r"[\s\ufeff]*")


def read_file(path: Path, what: str) -> bytes:
    try:
        if path.stat().st_size > MAX_FIXTURE_BYTES:
            raise ConfigError(f"{what} is larger than {MAX_FIXTURE_BYTES // 2**20} MiB. Record less in one file.")
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{what} cannot be read: {error.strerror}. Check the path.") from None


def json_values(data: str | bytes, what: str) -> list[Any]:
    """The values in `data`: one for a JSON document, and several for JSON Lines."""
    decoder, values = json.JSONDecoder(), []
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        end = 0
        while (blanks := _BLANKS.match(text, end)) and blanks.end() < len(text):
            value, end = decoder.raw_decode(text, blanks.end())
            values.append(value)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{what} is not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigError(f"{what} is not valid JSON: {error}. {_REMEDY}") from None
    except RecursionError:
        raise ConfigError(f"{what} is nested too deeply. {_REMEDY}") from None
    if not values:
        raise ConfigError(f"{what} is empty. Delete it, and record it again.")
    return values


def validated(kind: type[M], value: Any, what: str) -> M:
    """Unknown fields are refused, since a misspelt one would quietly turn into an empty reply."""
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ConfigError(
            f"{what} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade bricks-and-structures."
        )
    try:
        return kind.model_validate(value, extra="forbid")
    except ValidationError as error:
        raise ConfigError(f"{what} is not a valid recording: {list_problems(error)}. {_REMEDY}") from None
