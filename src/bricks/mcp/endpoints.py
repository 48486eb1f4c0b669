"""Where an MCP server is: a command to start, or a URL. Nothing said about one shows its secrets."""

from __future__ import annotations

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TextIO, cast
from urllib.parse import parse_qsl, urlsplit

from runtime.data.values import MAX_VALUE_BYTES
from runtime.errors import BricksError, ConfigError, describe

if TYPE_CHECKING:
    import httpx2

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|url|dsn", re.IGNORECASE)
_SHORTEST_SECRET = 4
_SHORTEST_KEY_IN_A_PATH = 16


class Endpoint(ABC):
    """One way to reach a server."""

    is_process = False

    def __init__(self, label: str, secrets: Iterable[str]) -> None:
        self.label = label
        self._secrets = sorted({each for each in secrets if len(each) >= _SHORTEST_SECRET}, key=len, reverse=True)

    @abstractmethod
    def transport(self) -> AbstractAsyncContextManager[Any]:
        """For the SDK's client."""

    @abstractmethod
    def unreachable(self, error: BaseException) -> BricksError:
        """What to say when `error` kept a connection from opening."""

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def __str__(self) -> str:
        return f"The MCP server {self.label!r}"


class Command(Endpoint):
    """A child process that speaks on its standard input and output."""

    is_process = True

    def __init__(
        self, command: Sequence[str | os.PathLike[str]], env: Mapping[str, str], cwd: str | os.PathLike[str] | None
    ) -> None:
        if not command or not all(isinstance(each, (str, os.PathLike)) for each in command):
            raise ConfigError("An MCP server's command is a list of strings, as in ['python', 'server.py'].")
        self._program, *self._arguments = (os.fspath(each) for each in command)
        self._env, self._cwd = dict(env), os.fspath(cwd) if cwd else None
        # The arguments stay out of the label, since they often hold a token or a database's URL.
        super().__init__(self._program, (value for name, value in env.items() if _SECRET_NAME.search(name)))

    def transport(self) -> AbstractAsyncContextManager[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        parameters = StdioServerParameters(command=self._program, args=self._arguments, env=self._env, cwd=self._cwd)
        # A notebook's `sys.stderr` is no file that a child could inherit.
        return stdio_client(parameters, errlog=cast(TextIO, sys.__stderr__))

    def unreachable(self, error: BaseException) -> BricksError:
        if isinstance(error, OSError) and error.strerror:
            if self._cwd and error.filename == self._cwd:
                return ConfigError(f"{self} cannot start in {self._cwd!r}: {error.strerror}. Check `cwd`.")
            return ConfigError(f"{self} cannot be started: {error.strerror}. Install it, or give its full path.")
        reason = self.redacted(describe(error))
        return BricksError(f"{self} failed as it started ({reason}). Its standard error may say why.")


class Url(Endpoint):
    """A server that speaks streamable HTTP."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            parts = urlsplit(url)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        except ValueError:
            is_url = False
        if not is_url:
            raise ConfigError(
                "An MCP server is a URL that starts with http:// or https://, or a command as a list, "
                "as in ['python', 'server.py']."
            )
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ConfigError("An MCP header's name is invalid. Write headers as {'Authorization': 'Bearer ...'}.")
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ConfigError(f"The MCP header {name!r} must be one line of ASCII, without spaces at its ends.")
        self._url, self._headers = url, dict(headers)
        self._refusal: int | None = None
        secrets = [*headers.values(), *(value.rpartition(" ")[2] for value in headers.values())]
        secrets += [parts.password or "", *(value for _, value in parse_qsl(parts.query))]
        # Some services put the key in the path, so the label ends at the host.
        secrets += [part for part in parts.path.split("/") if len(part) >= _SHORTEST_KEY_IN_A_PATH]
        super().__init__(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", secrets)

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        self._refusal = None
        hooks = {"response": [self._note_status]}
        # Connecting and each call have their own time-outs, which cover the network too.
        async with (
            httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks=hooks) as http,
            streamable_http_client(
                self._url, http_client=http, max_sse_event_size=MAX_VALUE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def unreachable(self, error: BaseException) -> BricksError:
        if self._refusal in (401, 403):
            return BricksError(f"{self} refused access with HTTP {self._refusal}. Check the key in `headers`.")
        reason = f"HTTP {self._refusal}" if self._refusal else self.redacted(describe(error.__cause__ or error))
        return BricksError(f"{self} cannot be reached ({reason}). Check that it runs, and the URL's path, often /mcp.")

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out."""
        if response.request.method == "POST":
            self._refusal = response.status_code if response.is_error else None
