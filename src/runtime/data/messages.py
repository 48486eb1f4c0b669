"""The messages of an agent's exchange with its model, in no vendor's shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from runtime.data.files import File

M = TypeVar("M", bound=BaseModel)

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "refusal"]


class Frozen(BaseModel):
    """An immutable model whose schema is built at first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def build(kind: type[M], fields: dict[str, Any]) -> M:
    """`kind(**fields)` in half the time and memory, for the models that every step makes. It validates just the same.

    All that are built here share one set of the fields that were given, which would be over half of an event's size.
    """
    validate, names = _validators.get(kind) or _add_validator(kind)
    model: M = validate(fields)
    _set_given_fields(model, names)
    return model


_Validator = tuple[Callable[[Any], Any], set[str]]
_validators: dict[type[BaseModel], _Validator] = {}
_set_given_fields = vars(BaseModel)["__pydantic_fields_set__"].__set__


def _add_validator(kind: type[BaseModel]) -> _Validator:
    return _validators.setdefault(kind, (kind.__pydantic_validator__.validate_python, set(kind.model_fields)))


class ToolCall(Frozen):
    """A model's request to run a tool."""

    name: str
    input: dict[str, Any]
    id: str = ""
    """Unique in the run. The loop assigns it, since providers' ids may be missing or repeated."""
    provider_id: str | None = None
    """The provider's own id, for the wire."""
    malformed: str | None = None
    """The arguments as they came, if they were not a JSON object. `input` is then empty and the tool is not run."""


class ProviderState(Frozen):
    """Reasoning blocks, signatures and the like, which go back unchanged to the model that made them and no other."""

    model: str
    """As `provider:model`."""
    data: Any


class Message(Frozen):
    """One message. Each tool result is a message of its own, with the role `tool`."""

    role: Role
    text: str = ""
    files: tuple[File, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    state: ProviderState | None = None
