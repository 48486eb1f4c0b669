"""Finds the price of a model call."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

from bricks.models import Model
from runtime.courier import logger
from runtime.default_prices import default_price_table
from runtime.prices import Price, PriceTable, listed_price


def price_of(model: Model, tables: Iterable[PriceTable], input_tokens: int, at: datetime | None = None) -> Price | None:
    """From the first of `tables` that has it, else from the list prices, else from the provider."""
    label = str(model)
    for table in tables:
        if table and (price := listed_price(table, label)):
            return price
    return default_price_table.price_for(label, input_tokens, at) or model.provider.default_price


def how_to_price(label: str) -> str:
    return (
        f"To give it one, in dollars per million tokens: Runtime(price_table={{{label!r}: "
        "Price(input=..., output=...)}), or --prices FILE."
    )


@lru_cache(maxsize=1024)
def warn_once_of_no_price(label: str) -> None:
    logger.warning("The model %s has no price, so its cost is unknown. %s", label, how_to_price(label))
