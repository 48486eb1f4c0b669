"""One HTTP request and its reply, with an honest account of whether a failure may have been charged."""

from __future__ import annotations

import socket
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress

import anyio
import httpx2

from bricks.errors import ProviderError, ServerError
from bricks.provider import ModelReply
from bricks.providers import failures
from bricks.providers.reader import MAX_TOOL_CALLS, Reader, openrouter_charge
from bricks.providers.sse import EventSplitter
from runtime.data import jsontext
from runtime.errors import ConfigError, describe

MAX_BODY_BYTES = 32 * 2**20
MAX_STREAM_BYTES = 128 * 2**20
"""A stream spends some 300 bytes on each token."""
_MAX_ERROR_BYTES = 2**20
_CONNECT_SECONDS = 10
_SECONDS_TO_HANG_UP = 1
_MAX_BUFFERED_CHUNKS = 2**14

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class Exchange:
    """Its errors read on from the server's name, and may hold what the server echoed: the provider redacts them."""

    def __init__(self, reader: Reader, timeout: float, on_text: Callable[[str], None] | None, *, charged: bool) -> None:
        """`charged` says whether the server reports its charge as OpenRouter does."""
        self._reader = reader
        self._timeout = timeout
        self._on_text = on_text
        self._charged = charged
        self._with_charge: bytes | None = None
        self._streamed_text = False
        self._refusal: ProviderError | None = None
        self._deadline = anyio.CancelScope()

    async def run(self, client: httpx2.AsyncClient, url: str, headers: dict[str, str], body: bytes) -> ModelReply:
        # These end before the deadline does, so that a request which never left is not taken for one in flight.
        waits = httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, self._timeout / 2), pool=self._timeout / 2)
        failure: ProviderError | None = None
        try:
            request = client.build_request("POST", url, headers=headers, content=body, timeout=waits)
            with self._deadline:
                self._wait(self._timeout)
                await self._send(client, request)
            if self._deadline.cancelled_caught:
                failure = ServerError(f"timed out after {self._timeout:g} seconds. Raise `timeout=`.", billed=True)
        except (httpx2.InvalidURL, UnicodeError):
            raise ConfigError("The provider's base URL is not valid. Check its host and path.") from None
        except _NEVER_SENT as error:
            failure = ServerError(f"cannot be reached ({describe(error)}). Check the address and that it is running.")
        except (httpx2.HTTPError, OSError) as error:
            failure = ServerError(f"broke off the call ({describe(error)}).", billed=True)
        except ProviderError as error:
            failure = error
        return self._outcome(failure)

    def _outcome(self, failure: ProviderError | None) -> ModelReply:
        reader = self._reader
        if self._refusal is not None:
            raise self._refusal
        try:
            if reader.error is not None:
                raise failures.reported(reader.error, begun=reader.begun)
            if not reader.finished:
                raise failure or ServerError("ended its reply before it was complete.", billed=True)
            with _readable():
                reply = reader.reply()
            if len(reply.tool_calls) > MAX_TOOL_CALLS:
                raise ProviderError(f"sent more than {MAX_TOOL_CALLS:,} tool calls in one reply.", billed=True)
        except ProviderError as error:
            error.usage = reader.usage()
            error.billed = error.billed or error.usage is not None
            raise
        if self._on_text and reply.text and not self._streamed_text:
            self._on_text(reply.text)
        if self._with_charge is not None and reply.usage is not None:
            return reply.model_copy(update={"cost": openrouter_charge(self._with_charge)})
        return reply

    async def _send(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        response = await client.send(request, stream=True, follow_redirects=False)
        async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
            try:
                if not response.is_success:
                    await self._read_refusal(response, chunks)
                elif self._is_stream(response.headers.get("content-type", "").lower()):
                    await self._read_stream(response, chunks)
                else:
                    self._read_body(await _collect(chunks, MAX_BODY_BYTES))
            except Exception:
                await _abandon(chunks)
                raise

    def _is_stream(self, content_type: str) -> bool:
        """Some servers ignore `stream`, and some label a stream as plain text."""
        if "event-stream" in content_type:
            return True
        return self._on_text is not None and "json" not in content_type and "html" not in content_type

    async def _read_refusal(self, response: httpx2.Response, chunks: AsyncGenerator[bytes]) -> None:
        body = b""
        try:
            body = await _collect(chunks, _MAX_ERROR_BYTES)
        finally:  # the status stands, whatever becomes of the body
            self._refusal = failures.refused(response.status_code, response.headers, body)

    def _read_body(self, data: bytes) -> None:
        with _readable(data):
            body = jsontext.loads(data)
            self._note_charge(data)
            self._reader.read_body(body)
            if not self._reader.finished and self._reader.error is None:
                raise ValueError("no reply")

    async def _read_stream(self, response: httpx2.Response, chunks: AsyncGenerator[bytes]) -> None:
        splitter, size = EventSplitter(), 0
        async for chunk in chunks:
            size += len(chunk)
            _check_size(size, MAX_STREAM_BYTES)
            self._read_events(splitter.feed(chunk))
            if self._reader.ended:
                _hang_up_on_llama_cpp(response)
        self._read_events(splitter.finish())

    def _read_events(self, events: Iterable[bytes]) -> None:
        reader = self._reader
        for data in events:
            if reader.ended:
                return
            text = ""
            if data == b"[DONE]":
                reader.read_done()
            else:
                with _readable(data):
                    event = jsontext.loads(data)
                    if event.get("type") in ("ping", "keepalive"):  # which must not keep a stalled call alive
                        continue
                    self._note_charge(data)
                    text = reader.read_event(event)
            # Reading on to the end of the response lets the connection be used again.
            self._wait(_SECONDS_TO_HANG_UP if reader.ended or reader.error is not None else self._timeout)
            if text and self._on_text:
                self._streamed_text = True
                self._on_text(text)

    def _note_charge(self, data: bytes) -> None:
        if self._charged and b'"cost"' in data:
            self._with_charge = data

    def _wait(self, seconds: float) -> None:
        self._deadline.deadline = anyio.current_time() + seconds


@contextmanager
def _readable(data: bytes | None = None) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        seen = describe(error) if data is None else failures.words_of(data.decode(errors="replace"))
        raise ServerError(f"sent something that is not a reply of this API: {seen}", billed=True) from None


async def _collect(chunks: AsyncGenerator[bytes], limit: int) -> bytes:
    parts, size = [], 0
    async for chunk in chunks:
        size += len(chunk)
        _check_size(size, limit)
        parts.append(chunk)
    return b"".join(parts)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ProviderError(f"sent a reply of over {limit // 2**20} MiB, which is the limit.", billed=True)


def _hang_up_on_llama_cpp(response: httpx2.Response) -> None:
    """llama.cpp hangs up after each stream without saying so. A call sent just then is lost, and its cost unknown."""
    if "llama.cpp" in response.headers.get("server", "") and (stream := response.extensions.get("network_stream")):
        with suppress(OSError):  # the pool sees this as the server's doing, and drops the connection
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


async def _abandon(chunks: AsyncGenerator[bytes]) -> None:
    """Cancel the read from within. Closing it from outside leaves httpx2's inner generators to the collector."""
    with anyio.CancelScope() as scope, suppress(httpx2.HTTPError, StopAsyncIteration):
        scope.cancel()
        for _ in range(_MAX_BUFFERED_CHUNKS):
            await anext(chunks)
