"""Who is calling, and what keeps other sites from calling through a browser."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from inspect import iscoroutinefunction
from ipaddress import ip_address
from typing import Any, TypedDict

import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request

from runtime.checks import check_id, check_tags
from runtime.cost.budget import Budget, check_budget
from runtime.data import jsontext
from runtime.running.signatures import resolved


class Caller(TypedDict, total=False):
    """What `authorize` returns for a request that it lets in."""

    tags: Mapping[str, str]
    """Put on the caller's runs. It reaches only runs that have them all, so with none it reaches every run."""
    deps: Any
    budget: Budget | None
    name: str
    """Who the journal says decided."""


Authorize = Callable[[Request], Caller | Awaitable[Caller | None] | None]


@dataclass(frozen=True)
class Access:
    """A `Caller` once checked."""

    tags: Mapping[str, str] = field(default_factory=dict)
    deps: Any = None
    budget: Budget | None = None
    name: str = "http"

    def __post_init__(self) -> None:
        check_tags(self.tags)
        check_budget(self.budget)
        check_id(self.name, "caller's name")

    def own(self, kind: str, name: str = "") -> str:
        """An id for what this caller calls `name`, which no caller with other tags can arrive at."""
        return digest([sorted(self.tags.items()), kind, name])


def digest(data: Any) -> str:
    return sha256(jsontext.dumps(data).encode()).hexdigest()[:32]


async def admit(request: Request, authorize: Authorize | None) -> Access:
    """Raises `HTTPException` for a request that may not come in."""
    _refuse_other_sites(request)
    if authorize is None:
        check_host(request, (), "Give create_app an `authorize` function to serve other names.")
        return Access()
    caller = await call_back(authorize, request)
    if caller is None or caller is False:
        raise HTTPException(401, "This request is not authorized.")
    try:
        return Access(**caller)
    except (TypeError, ValueError) as error:  # a misspelt `tags` must not open every run to the caller
        raise TypeError("authorize must return None, or a Caller of tags, deps, budget and name.") from error


async def call_back(function: Callable[[Any], Any], argument: Any) -> Any:
    """A sync function runs on a thread, since it may well ask a database."""
    if iscoroutinefunction(function):
        return await function(argument)
    return await resolved(await anyio.to_thread.run_sync(function, argument))


def check_host(request: Request, allowed: Collection[str], remedy: str) -> None:
    """A site can point its own name at 127.0.0.1, and a browser then takes a server there for part of that site."""
    listening = _address((request.scope.get("server") or [""])[0])
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if listening and listening.is_loopback and name not in ("localhost", *allowed) and not _address(name):
        raise HTTPException(403, f"This server answers to localhost, not to {name!r:.100}. {remedy}")


def _address(text: str) -> Any:
    try:
        return ip_address(text)
    except ValueError:
        return None


def _refuse_other_sites(request: Request) -> None:
    """A page can post a form or plain text to any site. To post JSON, its browser first asks that site's consent."""
    headers = request.headers
    is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
    if request.method == "POST" and not is_json and ("origin" in headers or "sec-fetch-site" in headers):
        raise HTTPException(403, "A POST from a browser needs the header Content-Type: application/json.")
