"""Whether a value is still itself after its trip through JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

_PLAIN = (dict, list, str, int, float, bool, type(None))


def survives(original: Any, loaded: Any) -> bool:
    """A part whose type is not declared may have become plain JSON, and nothing else may differ."""
    if original == loaded or (original != original and loaded != loaded):  # NaN is not equal to itself
        return True
    if type(loaded) is not type(original):
        return type(loaded) in _PLAIN and loaded == to_jsonable_python(original, by_alias=False, inf_nan_mode="strings")
    before, after = _parts(original), _parts(loaded)
    return bool(before) and len(before) == len(after) and all(map(survives, before, after))


def holds_secret(value: Any) -> bool:
    """Pydantic stores a secret as a row of stars, which would then be used in its place."""
    return isinstance(value, (Secret, SecretStr, SecretBytes)) or any(map(holds_secret, _parts(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, BaseModel):
        return [part for _, part in value]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, (list, tuple)) else []
