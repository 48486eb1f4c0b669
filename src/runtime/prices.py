"""What a model's tokens cost, and the tables that say so."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, ValidationError

from runtime.errors import ConfigError, list_problems
from runtime.messages import Frozen
from runtime.money import EXACT, Money, settled
from runtime.usage import Usage

Amount = Decimal | str | int | float


class Price(Frozen):
    """Dollars per million tokens. Cached tokens without a price of their own cost as much as other input."""

    model_config = ConfigDict(extra="forbid")

    input: Money
    output: Money
    cache_read: Money | None = None
    cache_write: Money | None = None
    cache_write_1h: Money | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            input: Amount,
            output: Amount,
            cache_read: Amount | None = None,
            cache_write: Amount | None = None,
            cache_write_1h: Amount | None = None,
        ) -> None: ...

    def cost(self, usage: Usage) -> Decimal:
        """The cost of one call, in dollars."""
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        total = EXACT.multiply(self.input, max(usage.input_tokens - read - written, 0))
        total = EXACT.fma(self.output, usage.output_tokens, total)
        if read:
            total = EXACT.fma(self.input if self.cache_read is None else self.cache_read, read, total)
        if written:
            rate = self.input if self.cache_write is None else self.cache_write
            long = min(usage.cache_write_1h_tokens, written)
            total = EXACT.fma(rate, written - long, total)
            total = EXACT.fma(rate if self.cache_write_1h is None else self.cache_write_1h, long, total)
        return settled(EXACT.scaleb(total, -6))


PriceTable = Mapping[str, Price]


def checked_table(table: Mapping[str, Any] | None) -> dict[str, Price]:
    """A user's price table, refused unless it maps `provider:model` to prices."""
    if table is None:
        return {}
    if not isinstance(table, Mapping):
        raise ConfigError(f"price_table must map 'provider:model' to a Price, not be a {type(table).__name__}.")
    checked = {}
    for key, price in table.items():
        if not isinstance(key, str) or not all(key.partition(":")):
            raise ConfigError(f"The price table's key {key!r} must be 'provider:model' or 'provider:*'.")
        try:
            checked[key] = Price.model_validate(price)
        except ValidationError as error:
            raise ConfigError(f"The price of {key!r} is invalid: {list_problems(error)}.") from None
    return checked


def listed_price(table: PriceTable, model: str) -> Price | None:
    """The entry for `provider:model`, or else for `provider:*`."""
    return table.get(model) or table.get(model.partition(":")[0] + ":*")
