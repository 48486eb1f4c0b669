"""Server-sent events, from bytes that may be split anywhere.

httpx2's own reader drops a last event that lacks its blank line, and cannot bound a stream's total size.
"""

from __future__ import annotations

from collections.abc import Iterator


class EventSplitter:
    """Gives the data of each event. All three APIs repeat an event's name in its data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        is_rest_of_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk[is_rest_of_crlf:].splitlines(keepends=True):
            self._line += piece
            if not piece.endswith((b"\n", b"\r")):
                return
            line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line and self._data:
                data, self._data = b"\n".join(self._data).strip(), []
                if data:
                    yield data

    def finish(self) -> Iterator[bytes]:
        """The last event, if the stream ended without a blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")
