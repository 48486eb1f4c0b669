"""List prices from the data that genai-prices bundles. Nothing is downloaded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from runtime.prices import Price, checked_table

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_THEIR_IDS = {"gemini": "google"}
_NOT_HOSTED = frozenset({"local", "ollama", "scripted"})
_SNAPSHOT_SUFFIX = re.compile(r"[-@](20\d{6}|20\d\d-\d\d-\d\d|(0[1-9]|1[0-2])[0-3]\d|latest)$")
_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_CHARGES_WE_CANNOT_EXPRESS = ("requests_kcount", "output_reasoning_mtok")


class DefaultPriceTable(Mapping[str, Price]):
    """Today's base prices by `provider:model`. It lies under every other price table."""

    def price_for(self, model: str, input_tokens: int = 0, at: datetime | None = None) -> Price | None:
        """The price of one request, whose size and time may select a dearer tier."""
        info = _find(model)
        if info is None:
            return None
        listed = vars(info.get_prices(at or datetime.now(UTC)))
        rates = tuple(_at_tier(listed.get(f"{name}_mtok"), input_tokens) for name in _RATES)
        if rates[0] is None or rates[1] is None or any(listed.get(name) for name in _CHARGES_WE_CANNOT_EXPRESS):
            return None
        return _price(rates)

    def __getitem__(self, model: str) -> Price:
        price = self.price_for(model)
        if price is None:
            raise KeyError(model)
        return price

    def __iter__(self) -> Iterator[str]:
        from genai_prices.data_snapshot import get_snapshot

        our_ids = {theirs: ours for ours, theirs in _THEIR_IDS.items()}
        for provider in get_snapshot().providers:
            names = (f"{our_ids.get(provider.id, provider.id)}:{model.id}" for model in provider.models)
            yield from (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


default_price_table = DefaultPriceTable()


def own_prices(table: Mapping[str, Any] | None) -> dict[str, Price]:
    """What a user's table lays over the defaults. The defaults themselves add nothing, and keep their tiers."""
    return {} if table is default_price_table else checked_table(table)


@lru_cache(maxsize=1024)
def _price(rates: tuple[Decimal | None, ...]) -> Price:
    return Price.model_validate(dict(zip(_RATES, rates, strict=True)))


def _at_tier(rate: Any, input_tokens: int) -> Decimal | None:
    if rate is None or isinstance(rate, Decimal):
        return rate
    reached: list[Decimal] = [rate.base, *(tier.price for tier in rate.tiers if input_tokens > tier.start)]
    return reached[-1]


@lru_cache(maxsize=4096)
def _find(model: str) -> ModelInfo | None:
    provider_name, _, name = model.lower().partition(":")
    if provider_name in _NOT_HOSTED:
        return None
    from genai_prices.data_snapshot import get_snapshot

    provider_id = _THEIR_IDS.get(provider_name, provider_name)
    provider = next((each for each in get_snapshot().providers if each.id == provider_id), None)
    name = name.removeprefix("models/")
    info = provider.find_model(name) if provider else None
    if info is None:
        return None
    # genai-prices matches by prefix and substring, which would price `x-flash-lite` as `x-flash`.
    names = {name, _SNAPSHOT_SUFFIX.sub("", name)}
    return info if names & {info.id.lower(), *_spellings(info.match)} else None


def _spellings(clause: Any) -> Iterator[str]:
    """The literal names in a matching rule."""
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _spellings(inner)
        elif kind != "regex":
            yield value.lower()
