"""The options of a run, as the caller gives them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from runtime.approvals import ApprovalHandler
from runtime.budget import Budget
from runtime.errors import ConfigError
from runtime.events import Observer

if TYPE_CHECKING:
    from runtime.result import RunResult
    from runtime.runtime import Runtime

MAX_ID = 200
MAX_TAGS = 64
MAX_TAG = 1000


class ResumeOptions(TypedDict, total=False):
    """The keyword arguments that `run` and `resume` share."""

    runtime: Runtime | None
    budget: Budget | None
    deps: Any
    tags: Mapping[str, str] | None
    on_run_event: Observer | None
    on_approval: ApprovalHandler | None


class RunOptions(ResumeOptions, total=False):
    """The keyword arguments of `run` and `stream`."""

    run_id: str | None
    conversation: str | None


@dataclass(slots=True, kw_only=True)
class Options:
    """`RunOptions` once checked, with those that only hosts set."""

    runtime: Runtime | None = None
    run_id: str | None = None
    conversation: str | None = None
    budget: Budget | None = None
    deps: Any = None
    tags: Mapping[str, str] | None = None
    on_run_event: Observer | None = None
    on_approval: ApprovalHandler | None = None

    approver: str = "on_approval"
    """Who the journal says decided, when `on_approval` does."""
    stream: Observer | None = None
    """Gets the events too, and makes model requests streamed ones."""
    on_end: Callable[[RunResult[Any]], None] | None = None
    """Gets the result even if the caller is cancelled, and so is returned none."""
    origin: dict[str, str] | None = None
    needs_deps: bool = False
    for_worker: bool = False
    """If the caller is cancelled, the run goes back into the queue."""

    @classmethod
    def of(cls, given: Mapping[str, Any], accepted: type = RunOptions) -> Options:
        if unknown := given.keys() - accepted.__annotations__.keys():
            raise TypeError(f"Unknown option {min(unknown)!r}. The options are {', '.join(accepted.__annotations__)}.")
        return cls(**given)

    def __post_init__(self) -> None:
        if self.run_id is not None:
            check_id(self.run_id, "run_id")
        if self.conversation is not None:
            check_id(self.conversation, "conversation id")
        check_budget(self.budget)
        if self.tags is not None:
            check_tags(self.tags)
        check_callbacks(on_run_event=self.on_run_event, on_approval=self.on_approval)


def check_id(text: object, what: str) -> None:
    if not isinstance(text, str) or not text.isprintable() or not 0 < len(text) <= MAX_ID:
        raise ConfigError(f"{text!r:.220} cannot be a {what}. Use a string of 1 to {MAX_ID} printable characters.")


def check_tags(tags: object) -> None:
    if not isinstance(tags, Mapping) or len(tags) > MAX_TAGS:
        raise ConfigError(f"tags must be a dict of at most {MAX_TAGS} strings, such as {{'tenant': 'acme'}}.")
    for name, value in tags.items():
        check_id(name, "tag name")
        if not isinstance(value, str) or not value.isprintable() or len(value) > MAX_TAG:
            raise ConfigError(f"The tag {name!r} must be a string of at most {MAX_TAG} printable characters.")


def check_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise ConfigError(f"budget must be a Budget, such as Budget(cost='0.50'), not {budget!r}.")


def check_callbacks(**callbacks: object) -> None:
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise ConfigError(f"{name} must be a function, not a {type(callback).__name__}.")


def checked_count(value: object, what: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise ConfigError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return value


def checked_seconds(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value > 0:
        raise ConfigError(f"{what} must be a positive number of seconds, not {value!r}.")
    return value
