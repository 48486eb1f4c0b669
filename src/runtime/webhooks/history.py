"""Looks at a store's deliveries and repeats them. Neither needs the `Webhook` objects."""

from __future__ import annotations

import time
from typing import get_args

from runtime.errors import ConfigError, NotFound
from runtime.options import check_id, checked_count
from runtime.runtime import Runtime
from runtime.stores import outbox
from runtime.stores.outbox import Delivery, DeliveryStatus

_MOST_LISTED = 10**9


async def deliveries(
    runtime: Runtime, *, status: DeliveryStatus | None = None, limit: int | None = 100
) -> list[Delivery]:
    """The outgoing deliveries that have this status, newest first."""
    if status not in (None, *get_args(DeliveryStatus)):
        raise ConfigError(
            f"{status!r:.100} is no status of a delivery. They are {', '.join(get_args(DeliveryStatus))}."
        )
    most = None if limit is None else min(checked_count(limit, "limit"), _MOST_LISTED)
    database = runtime._store.outbox
    return [] if database is None else await database.read(lambda db: outbox.listed(db, status, most))


async def retry(runtime: Runtime, delivery_id: str) -> Delivery:
    """Make a delivery due now, with the same id and body, and switch its endpoint on again. Raises `NotFound`.

    It is sent by this Runtime if that has its `Webhook`, and else by the next that has and works the store.
    """
    check_id(delivery_id, "delivery id")
    database, delivery = runtime._store.outbox, None
    if database is not None and database.exists:
        delivery = await database.write(lambda db: outbox.reopen(db, delivery_id, time.time()))
    if delivery is None:
        raise NotFound(f"There is no delivery {delivery_id!r}. `bricks webhooks list` shows them.")
    if mail := runtime._store.mail:
        mail.wake()
    return delivery
