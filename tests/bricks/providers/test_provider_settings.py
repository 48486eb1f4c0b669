"""Prefixes, addresses, keys and options."""

import base64
import json

import httpx2
import pytest

from bricks import Brick, Model
from bricks.providers import Anthropic, OpenAIChat, OpenAIResponses, ProviderError
from bricks.providers.prefixes import provider_for
from runtime import ConfigError
from tests.support.model_server import Say, failure
from tests.support.provider_calls import complete


@pytest.mark.parametrize(
    ("prefix", "path"),
    [
        ("openai", "/v1/responses"),
        ("anthropic", "/v1/messages"),
        *((name, "/v1/chat/completions") for name in ("gemini", "openrouter", "deepseek", "ollama", "local")),
    ],
)
async def test_a_prefix_reads_its_key_and_address_from_the_environment(server, monkeypatch, prefix, path):
    monkeypatch.setenv(f"{prefix.upper()}_API_KEY", "the-key\n")
    monkeypatch.setenv(f"{prefix.upper()}_BASE_URL", server.url.removesuffix("/v1" if prefix == "anthropic" else ""))
    server.script.append(Say("Hi"))
    result = await Brick("desk", model=f"{prefix}:org/m:7b").run("Hello")
    request = server.requests[0]
    assert (request.path, request.body["model"]) == (path, "org/m:7b")
    header, value = ("x-api-key", "the-key") if prefix == "anthropic" else ("authorization", "Bearer the-key")
    assert request.headers[header] == value
    assert list(result.usage.by_model) == [f"{prefix}:org/m:7b"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("acme:m", "no provider 'acme'.*openai, anthropic, gemini, openrouter, deepseek, ollama, local"),
        ("local:m", "LOCAL_BASE_URL"),
        *((f"{it}:m", f"{it.upper()}_API_KEY") for it in ("openai", "anthropic", "gemini", "openrouter", "deepseek")),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_remedy(model, words):
    prefix = model.partition(":")[0]
    with pytest.raises(ConfigError, match=words):
        provider_for(prefix).check()


async def test_a_missing_key_is_found_before_any_request(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        await Brick("desk", model="openai:m").run("Hello")
    assert not server.requests


def test_a_prefix_keeps_its_provider_until_its_variables_change(monkeypatch):
    first = provider_for("ollama")
    first.check()
    assert provider_for("ollama") is first
    monkeypatch.setenv("OLLAMA_API_KEY", "new")
    assert provider_for("ollama") is not first


async def test_an_environment_key_goes_to_a_given_address_only_with_its_name(server, api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-environment")
    for options in ({}, {"name": "acme"}, {"name": "openai", "api_key": ""}, {"name": "openai"}):
        await complete(server.model(api, Say("Hi"), **options))
    assert ["from-the-environment" in json.dumps(it.headers) for it in server.requests] == [False, False, False, True]


async def test_a_refused_key_says_where_a_key_comes_from(server):
    with pytest.raises(ProviderError, match="Set MY_GATEWAY_API_KEY"):
        await complete(server.model("chat", failure(401, "No"), name="my-gateway"))


async def test_a_placeholder_key_does_not_garble_messages(server):
    with pytest.raises(ProviderError, match=r"expected max context, got \[redacted\]"):
        await complete(server.model("chat", failure(400, "expected max context, got x"), api_key="x"))


async def test_an_address_may_have_a_login_and_a_query(server):
    url = server.url.replace("//", "//ann:p%40ss@") + "/?api-version=7"
    await complete(server.model("chat", Say("Hi"), base_url=url))
    request = server.requests[0]
    assert request.path == "/v1/chat/completions?api-version=7"
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"


@pytest.mark.parametrize(
    "options",
    [
        *({"base_url": url} for url in ("", "sk-secret", "ftp://secret", "http://a:secret", "http://[secret", 7)),
        *({"api_key": key} for key in ("secret\r\nx-evil: 1", "secret\u2019", 7)),
        *({"timeout": seconds} for seconds in (0, -1, float("nan"), "5", None)),
        {"retries": -1},
        {"max_concurrency": 0},
        {"name": "a:b"},
        {"http_client": object()},
    ],
)
@pytest.mark.parametrize("provider", [OpenAIChat, OpenAIResponses, Anthropic])
def test_bad_options_are_refused_by_name_without_showing_secrets(provider, options):
    with pytest.raises(ConfigError, match=next(iter(options))) as caught:
        provider(**options)
    assert "secret" not in str(caught.value)


async def test_an_address_that_the_http_library_refuses_is_a_config_error():
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda request: httpx2.Response(500))) as client:
        with pytest.raises(ConfigError, match="base URL"):
            await complete(Model(OpenAIChat("http://127.0.0.1/" + "x" * 70_000, http_client=client), "m"))


async def test_extras_are_merged_into_the_body(server):
    extra = {"reasoning": {"summary": "auto"}, "store": None, "top_p": 0.5}
    await complete(server.model("responses", Say("Hi")), settings={"reasoning_effort": "low", "extra": extra})
    assert server.last["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (server.last["top_p"], "store" in server.last) == (0.5, False)


@pytest.mark.parametrize("extra", [{"max_tokens": 10**6}, {"model": "dearer"}, {"n": 3}, {"seed": object()}])
async def test_extras_that_would_falsify_the_bill_or_are_not_json_are_refused(server, api, extra):
    with pytest.raises(ConfigError, match="extra"):
        await complete(server.model(api), settings={"extra": extra})
    assert not server.requests


async def test_extra_tools_are_added_to_the_bricks_own(server, api):
    def ping() -> None:
        """Ping."""

    settings = {"extra": {"tools": [{"type": "web_search"}]}}
    await Brick("desk", model=server.model(api, Say("Hi")), tools=[ping], settings=settings).run("Hello")
    own, added = server.last["tools"]
    assert ("ping" in json.dumps(own), added) == (True, {"type": "web_search"})


@pytest.mark.parametrize(
    ("api", "options", "settings", "sent"),
    [
        ("anthropic", {}, {"temperature": 0}, {"temperature": 0}),
        ("chat", {"name": "openrouter"}, {"reasoning_effort": "low"}, {"reasoning": {"effort": "low"}}),
    ],
)
async def test_a_setting_is_sent_as_its_service_takes_it(server, api, options, settings, sent):
    await complete(server.model(api, Say("Hi"), **options), settings=settings)
    assert sent.items() <= server.last.items()


async def test_a_client_that_was_closed_is_found_before_the_run(server):
    async with httpx2.AsyncClient() as client:
        brick = Brick("desk", model=server.model("chat", http_client=client))
    with pytest.raises(ConfigError, match="http_client has been closed"):
        await brick.run("Hello")
