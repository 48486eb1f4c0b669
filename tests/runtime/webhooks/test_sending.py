"""How deliveries reach an endpoint that may be slow, failing or gone."""

import base64
import gc
import logging
import socket
import threading
import time
from email.utils import formatdate

import anyio
import pytest

from runtime import ConfigError, NotFound, Runtime
from runtime.webhooks import Webhook, deliveries, retry_delivery
from tests.support.postgres import only_on
from tests.support.scripts import echo, until
from tests.support.webhooks import HANG, HANG_UP, OTHER_SECRET, SECRET, Receiver

team = echo("team")


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the sender has a loop of its own


def sending(url, store, **options):
    return Runtime(store, webhooks=[Webhook(url, **{"secret": SECRET} | options)])


async def one_delivery(url, store, **options):
    async with sending(url, store, **options) as runtime:
        await team.run("hi", runtime=runtime)
    return (await deliveries(runtime))[0]


async def test_retries_keep_the_id_and_body_and_are_signed_afresh(receiver, store):
    receiver.answers = [500, 500]
    async with sending(receiver.url, store, schedule=[0, 1.05]) as runtime:
        await team.run("hi", runtime=runtime)
        await until(lambda: deliveries(runtime, status="delivered"))
    assert receiver.types == ["run.done"] * 3
    assert len({(request.id, request.body) for request in receiver.requests}) == 1
    assert len({request.headers["webhook-timestamp"] for request in receiver.requests}) > 1
    assert [(each.attempts, each.error, each.due_at) for each in await deliveries(runtime)] == [(3, None, None)]


@only_on("sqlite")
async def test_the_default_schedule_is_the_specifications(receiver, store):
    receiver.otherwise = 500
    runtime, waits = sending(receiver.url, store), []
    await team.run("hi", runtime=runtime)
    while True:
        await runtime.aclose()
        [delivery] = await deliveries(runtime)
        if delivery.status == "failed":
            break
        waits.append((delivery.due_at - delivery.attempted_at).total_seconds())
        await retry_delivery(runtime, delivery.id)
    expected = [5, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 24))]
    assert all(1 <= wait / each <= 1.201 for wait, each in zip(waits, expected, strict=True))
    assert (len(receiver.requests), delivery.error) == (10, "HTTP 500")


@only_on("sqlite")
async def test_each_secret_signs_during_a_rotation(receiver, store):
    await one_delivery(receiver.url, store, secret=[OTHER_SECRET, SECRET])
    assert receiver.requests[0].verified(SECRET) == receiver.requests[0].verified(OTHER_SECRET)


@pytest.mark.parametrize(
    ("header", "wait"), [("600", 600), ("date", 600), ("9" * 400, 86400), ("-5", 60), ("soon", 60), ("1", 60)]
)
@only_on("sqlite")
async def test_retry_after_lengthens_the_wait(receiver, store, header, wait):
    header = formatdate(time.time() + 660, usegmt=True) if header == "date" else header
    receiver.answers = [(503, {"retry-after": header})]
    delivery = await one_delivery(receiver.url, store, schedule=[60])
    assert wait <= (delivery.due_at - delivery.attempted_at).total_seconds() + 0.001 <= wait * 1.201


async def test_a_429_rests_the_whole_endpoint_even_for_the_next_process(receiver, store):
    receiver.answers = [(429, {"retry-after": "600"})]
    await one_delivery(receiver.url, store)
    later = await one_delivery(receiver.url, store)
    assert (len(receiver.requests), later.status, later.attempts) == (1, "pending", 0)


@only_on("sqlite")
async def test_a_redirect_is_not_followed(receiver, store):
    receiver.answers = [(307, {"location": "/elsewhere"})]
    delivery = await one_delivery(receiver.url, store, schedule=[])
    assert (len(receiver.requests), delivery.status, "final URL" in delivery.error) == (1, "failed", True)


async def test_a_410_switches_the_endpoint_off_until_a_retry(receiver, store):
    receiver.answers = [410]
    first, second = await one_delivery(receiver.url, store), await one_delivery(receiver.url, store)
    assert (first.status, second.status, second.attempts, len(receiver.requests)) == ("failed", "failed", 0, 1)
    async with sending(receiver.url, store) as runtime:
        await retry_delivery(runtime, second.id)
    assert (await one_delivery(receiver.url, store)).status == "delivered"
    assert [each.status for each in await deliveries(runtime)] == ["delivered", "delivered", "failed"]


@pytest.mark.parametrize(("answer", "error"), [(HANG, "No answer within 0.2 s"), (HANG_UP, "The request failed")])
@only_on("sqlite")
async def test_silence_and_a_dropped_connection_are_failed_attempts(receiver, store, answer, error):
    receiver.answers = [answer]
    delivery = await one_delivery(receiver.url, store, timeout=0.2 if answer == HANG else 15)
    assert (delivery.status, delivery.attempts, error in delivery.error) == ("pending", 1, True)


async def test_a_dead_endpoint_holds_up_neither_runs_nor_other_endpoints(receiver, store):
    with Receiver(otherwise=HANG) as dead:
        webhooks = [Webhook(each.url, secret=SECRET, timeout=600) for each in (dead, receiver)]
        async with Runtime(store, webhooks=webhooks) as runtime:
            for _ in range(40):
                await team.run("hi", runtime=runtime)
            await until(lambda: len(receiver.requests) == 40 and len(dead.requests) >= 16)
            assert len(dead.requests) == 16
            dead.released.set()
            await until(lambda: len(dead.requests) == 40)


async def test_closing_gives_up_on_a_silent_endpoint_and_the_next_worker_delivers(receiver, store, caplog):
    receiver.otherwise = HANG
    delivery = await one_delivery(receiver.url, store, timeout=600)
    receiver.otherwise = 204
    assert (delivery.status, delivery.attempts, "not delivered yet" in caplog.text) == ("pending", 0, True)
    async with sending(receiver.url, store) as runtime:
        await runtime.work([], until_idle=True)
        assert [each.status for each in await deliveries(runtime)] == ["delivered"]


async def test_a_worker_sends_what_becomes_due_elsewhere_and_only_for_its_own_endpoints(receiver, store):
    receiver.answers = [500, 500]
    ours, theirs = [await one_delivery(f"{receiver.url}/{name}", store, schedule=[]) for name in ("ours", "theirs")]
    async with (
        sending(f"{receiver.url}/ours", store) as working,
        Runtime(store) as plain,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(working.work, team)
        for delivery in (theirs, ours):
            await retry_delivery(plain, delivery.id)
        await until(lambda: deliveries(plain, status="delivered"))
        tasks.cancel_scope.cancel()
    assert [each.status for each in await deliveries(plain)] == ["pending", "delivered"]


@only_on("sqlite")
async def test_no_secret_or_token_reaches_the_store_or_a_log(receiver, store, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.answers = [500, HANG_UP]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = [
            f"http://me:hush%401@127.0.0.1:{each}/hush2?token=hush3"
            for each in (receiver.server_port, closed.getsockname()[1])
        ]
        webhooks = [Webhook(url, secret=SECRET, schedule=[0, 0]) for url in urls]
        async with Runtime(store, webhooks=webhooks) as runtime:
            await team.run("hi", runtime=runtime)
            await until(lambda: deliveries(runtime, status="failed"))
    request = receiver.requests[-1]
    assert (request.path, request.headers["authorization"]) == ("/hush2?token=hush3", "Basic bWU6aHVzaEAx")
    assert "Could not connect" in caplog.text
    seen = f"{caplog.text} {webhooks} {await deliveries(runtime)}".encode()
    seen += b"".join(file.read_bytes() for file in store.parent.glob("runs.db*") if file.is_file())
    for secret in (b"hush", b"bWU6aHVzaEAx", SECRET[6:].encode(), base64.b64decode(SECRET[6:])):
        assert secret not in seen


@only_on("sqlite")
async def test_the_environments_proxy_is_used(receiver, store, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
        await one_delivery(receiver.url, store)
    assert ([request.path for request in proxy.requests], receiver.requests) == ([receiver.url], [])


async def test_without_a_database_what_is_left_is_said_to_be_lost(receiver, caplog):
    receiver.otherwise = 500
    assert (await one_delivery(receiver.url, None)).status == "pending"
    assert "They end with this process" in caplog.text


async def test_a_runtime_that_is_dropped_leaves_no_sender_behind(receiver, store):
    receiver.otherwise, before = 500, set(threading.enumerate())
    runtime = sending(receiver.url, store, schedule=[600])
    await team.run("hi", runtime=runtime)
    [sender] = [each for each in set(threading.enumerate()) - before if each.name == "bricks-webhooks"]
    await until(lambda: receiver.requests)
    del runtime
    gc.collect()
    await until(lambda: not sender.is_alive())
    assert [each.attempts for each in await deliveries(Runtime(store))] == [1]


async def test_pruning_keeps_what_is_pending_and_unless_asked_what_failed(receiver, store):
    receiver.answers = [204, 500, 500]
    for schedule in ([], [], [600]):
        await one_delivery(receiver.url, store, schedule=schedule)
    async with Runtime(store) as runtime:
        await runtime.prune()
        assert [each.status for each in await deliveries(runtime)] == ["pending", "failed"]
        await runtime.prune(include_failed=True)
        assert [each.status for each in await deliveries(runtime)] == ["pending"]


async def test_tags_confine_listing_and_retrying(receiver, store):
    async with sending(receiver.url, store) as runtime:
        for tenant in ("acme", "other"):
            await team.run("hi", runtime=runtime, run_id=tenant, tags={"tenant": tenant})
        [delivery] = await deliveries(runtime, tags={"tenant": "acme"})
        assert delivery.run_id == "acme"
        with pytest.raises(NotFound):
            await retry_delivery(runtime, delivery.id, tags={"tenant": "other"})


@only_on("sqlite")
async def test_asking_an_empty_store_creates_nothing(store):
    for runtime in (Runtime(), Runtime(store)):
        assert await deliveries(runtime) == []
        with pytest.raises(NotFound, match="bricks webhooks list"):
            await retry_delivery(runtime, "msg_1")
        with pytest.raises(ConfigError, match="pending, delivered, failed"):
            await deliveries(runtime, status="lost")
    assert not store.exists()


async def test_tags_are_refused_where_no_runs_are_kept_to_find_them_by(receiver):
    async with sending(receiver.url, None) as runtime:
        with pytest.raises(ConfigError, match="needs a database"):
            await deliveries(runtime, tags={"tenant": "acme"})
