"""The messages of an agent's exchange with its model, in no vendor's shape."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from runtime.files import File

M = TypeVar("M", bound=BaseModel)

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "refusal"]


class Frozen(BaseModel):
    """An immutable model whose schema is built at first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def lean(model: M) -> M:
    """`model` without a set of its own for the fields that were given, which is over half of an event's memory."""
    object.__setattr__(model, "__pydantic_fields_set__", _field_names(type(model)))
    return model


@cache
def _field_names(kind: type[BaseModel]) -> set[str]:
    return set(kind.model_fields)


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
