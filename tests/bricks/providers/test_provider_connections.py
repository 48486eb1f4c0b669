"""Shared connection pools, and clients of the user's own."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from dataclasses import replace

import anyio
import httpx2
import pytest

from bricks import Brick
from runtime import ConfigError
from tests.support.model_server import Raw, Say, render
from tests.support.provider_calls import complete


def wait_until_hung_up(server):
    for _ in range(3000):
        if not server.connections:
            return
        threading.Event().wait(0.01)
    raise AssertionError("A connection was left open.")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_providers_share_a_connection_that_closes_with_its_loop(server, backend):
    models = [server.model(api, Say("Hi"), Say("Hi")) for api in ("chat", "responses", "anthropic")]

    async def main(streamed):
        for model in models:
            await complete(model, streamed=streamed)

    for streamed in (False, True):
        anyio.run(main, streamed, backend=backend)
        wait_until_hung_up(server)
    gc.collect()
    connections = [each.connection for each in server.requests]
    assert len(set(connections[:3])) == len(set(connections[3:])) == 1


def test_a_loop_that_has_ended_is_not_kept(server):
    model = server.model("chat", Say("Hi"))

    async def main():
        await complete(model)
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    gc.collect()
    assert loop() is None


async def test_sync_calls_share_a_connection_even_inside_a_running_loop(server):
    brick = Brick("desk", model=server.model("chat", Say("One"), Say("Two")))
    assert [brick.run_sync("Hello").output for _ in range(2)] == ["One", "Two"]
    assert len({each.connection for each in server.requests}) == 1


def test_a_program_loads_httpx2_at_its_first_call_and_exits_without_a_warning(server, monkeypatch):
    program = """
import asyncio, sys
import bricks, bricks.providers
brick = bricks.Brick("desk", model="local:m")
bricks.providers.Anthropic(api_key="k").check()
assert "httpx2" not in sys.modules
print(brick.run_sync("Hi").output, asyncio.run(brick.run("Hi")).output, brick.run_sync("Hi").output)
"""
    server.script += [Say("a"), Say("b"), Say("c")]
    monkeypatch.setenv("LOCAL_BASE_URL", server.url)
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert done.stdout == "a b c\n", done.stderr
    assert "Warning" not in done.stderr and "Traceback" not in done.stderr


async def test_a_cookie_from_one_call_is_not_sent_with_the_next(server):
    with_cookie = Raw(render("chat", Say("Hi"), False).body, headers={"set-cookie": "tenant=a"})
    for reply in (with_cookie, Say("Hi")):
        await complete(server.model("chat", reply))
    assert "cookie" not in server.requests[-1].headers


async def test_a_users_client_is_used_and_left_open(server, api):
    async with httpx2.AsyncClient(headers={"x-team": "blue"}) as client:
        await Brick("desk", model=server.model(api, Say("Hi"), http_client=client)).run("Hello")
        assert not client.is_closed
    assert server.requests[0].headers["x-team"] == "blue"


async def test_a_closed_client_is_a_mistake_that_costs_nothing(server):
    async with httpx2.AsyncClient() as client:
        brick = Brick("desk", model=server.model("chat", http_client=client))
    with pytest.raises(ConfigError, match="http_client has been closed"):
        await brick.run("Hello")
    assert brick.usage.totals.cost == 0


def test_a_proxy_setting_that_cannot_work_is_named(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.replace("http://", "gopher://ann:secret@"))
    with pytest.raises(ConfigError, match="HTTP_PROXY") as caught:
        asyncio.run(complete(server.model("chat")))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_connection_that_llama_cpp_is_about_to_drop_is_not_used_again(server, api):
    reply = replace(render(api, Say("Hi"), True), headers={"server": "llama.cpp"})
    model = server.model(api, *[reply] * 3)
    assert [(await complete(model, streamed=True)).text for _ in range(3)] == ["Hi"] * 3
    assert len({each.connection for each in server.requests}) == 3
