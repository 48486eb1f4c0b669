"""Budgets, and the arithmetic that decides whether one more call fits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, ValidationError

from runtime.cost.money import EXACT, ZERO, Money, at_most, plain
from runtime.cost.prices import Amount, Price
from runtime.data.messages import Frozen
from runtime.errors import ConfigError, list_problems

_Count = Annotated[int, Field(ge=0, le=10**18, strict=True)]


class Budget(Frozen):
    """A ceiling for a run, a Structure or a Brick, with all that runs below it.

    `cost` is in dollars. With a `key`, all runs with that key share `cost`, `tokens` and `calls` through the store.
    `seconds` is each run's own, and leaves out the time that it waits for decisions.
    """

    model_config = ConfigDict(extra="forbid")

    cost: Annotated[Money, at_most(10**12)] | None = None
    tokens: _Count | None = None
    calls: _Count | None = None
    seconds: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] | None = None
    key: Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")] | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            cost: Amount | None = None,
            tokens: int | None = None,
            calls: int | None = None,
            seconds: float | None = None,
            key: str | None = None,
        ) -> None: ...

    else:

        def __init__(self, *unnamed: Any, **limits: Any) -> None:
            try:
                super().__init__(**limits)
            except ValidationError as error:
                raise ConfigError(
                    f"This Budget is invalid: {list_problems(error)}. It takes cost, tokens, calls, seconds and key."
                ) from None
            if unnamed or all(limit is None for limit in (self.cost, self.tokens, self.calls, self.seconds)):
                raise ConfigError("A Budget needs a limit by name: cost=, tokens=, calls= or seconds=.")

    def __str__(self) -> str:
        limits = [] if self.cost is None else [f"${plain(self.cost)}"]
        counts = {"token": self.tokens, "call": self.calls, "second": self.seconds}
        limits += [_counted(number, unit) for unit, number in counts.items() if number is not None]
        return ", ".join(limits) + (f" for the key {self.key!r}" if self.key else "")


class Spend(Frozen):
    """An amount of all that a budget counts."""

    cost: Money = ZERO
    tokens: int = 0
    calls: int = 0

    def __add__(self, other: Spend) -> Spend:
        cost = EXACT.add(self.cost, other.cost)
        return Spend(cost=cost, tokens=self.tokens + other.tokens, calls=self.calls + other.calls)

    def __sub__(self, other: Spend) -> Spend:
        cost = EXACT.subtract(self.cost, other.cost)
        return Spend(cost=cost, tokens=self.tokens - other.tokens, calls=self.calls - other.calls)

    def __str__(self) -> str:
        return f"${plain(self.cost)}, {_counted(self.tokens, 'token')} and {_counted(self.calls, 'call')}"


def _counted(number: float, noun: str) -> str:
    """As `1 call` or `1,200 calls`."""
    return f"{number:,}".removesuffix(".0") + f" {noun}{'' if number == 1 else 's'}"


class Need(NamedTuple):
    """The most that one call can take."""

    input_tokens: int
    output_tokens: int
    price: Price | None
    least_output_tokens: int = 1
    """The lowest output cap that the provider accepts."""

    def spend(self, output_tokens: int) -> Spend:
        """At the dearest input rate, since nobody knows beforehand what will be written to a cache."""
        cost = ZERO
        if price := self.price:
            rate = max(price.input, price.cache_read or ZERO, price.cache_write or ZERO, price.cache_write_1h or ZERO)
            cost = EXACT.scaleb(EXACT.fma(rate, self.input_tokens, EXACT.multiply(price.output, output_tokens)), -6)
        return Spend(cost=cost, tokens=self.input_tokens + output_tokens, calls=1)


@dataclass
class Account:
    """Where a budget stands."""

    spent: Spend
    held: Spend
    """By calls in flight."""


class Grant(NamedTuple):
    """How much output a call may have. Zero means that it cannot be made."""

    output_tokens: int
    tightest: Budget | None = None
    """The budget that allows no more, if that is less than the call wanted."""
    spent: Spend | None = None


def grant(accounts: Iterable[tuple[Budget, Account]], need: Need) -> Grant | None:
    """What all these budgets allow. `None` if the call should wait, since calls in flight may leave more."""
    best = Grant(need.output_tokens)
    for budget, account in accounts:
        room = _room(budget, account.spent + account.held, need)
        if room < need.output_tokens and account.held.calls:
            return None
        if room < best.output_tokens:
            best = Grant(room, budget, account.spent)
    return best


def _room(budget: Budget, used: Spend, need: Need) -> int:
    room, used = need.output_tokens, used + need.spend(0)
    if budget.calls is not None and used.calls > budget.calls:
        return 0
    if budget.tokens is not None:
        room = min(room, budget.tokens - used.tokens)
    if budget.cost is not None:
        left: Decimal = EXACT.subtract(budget.cost, used.cost)
        if left < 0:
            return 0
        if need.price and need.price.output:
            room = min(room, int(EXACT.divide(EXACT.scaleb(left, 6), need.price.output)))
    return room if room >= min(need.least_output_tokens, need.output_tokens) else 0


def check_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise ConfigError(f"budget must be a Budget, such as Budget(cost='0.50'), not {budget!r}.")
