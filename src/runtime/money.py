"""Dollar amounts: exact Decimals, whatever decimal context the user's program has set."""

from __future__ import annotations

from decimal import Context, Decimal
from typing import Annotated

from pydantic import Field, PlainSerializer

EXACT = Context(prec=60)
ZERO = Decimal(0)
PLACES = 18
"""A call's cost is kept to this many decimal places, so that a store can add costs up as integers."""
_SMALLEST = Decimal(1).scaleb(-PLACES)


def plain(amount: Decimal) -> str:
    """Without an exponent or trailing zeros."""
    return format(amount.normalize(EXACT), "f")


def settled(amount: Decimal) -> Decimal:
    """`amount` as it is billed: to `PLACES` decimals, without trailing zeros."""
    return Decimal(plain(EXACT.quantize(amount, _SMALLEST)))


Money = Annotated[Decimal, Field(ge=0), PlainSerializer(plain, return_type=str, when_used="json")]
