"""Stores whose calls were made at chosen times."""

from datetime import datetime
from unittest.mock import patch

from bricks import Brick, Model
from bricks.testing import ScriptedProvider
from runtime import Price

PRICES = {"acme:small": Price(input="0.1", output="0.5"), "acme:large": Price(input=3, output=15)}


def acme(name, model="small", script=lambda request: "ok", usage=(1000, 100), **options):
    """A Brick whose call costs $0.00015 on `small`, $0.0045 on `large`, and an unknown amount on any other model."""
    provider = ScriptedProvider(script, usage=usage, name="acme")
    provider.default_price = None
    return Brick(name, model=Model(provider, model), **options)


def clock_at(moment):
    """Events are journaled at this ISO time."""

    class Clock:
        @staticmethod
        def now(zone):
            return datetime.fromisoformat(moment).astimezone(zone)

    return patch("runtime.journal.journal.datetime", Clock)
