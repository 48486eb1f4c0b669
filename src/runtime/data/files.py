"""Images and PDFs, which travel inside values and messages."""

from __future__ import annotations

import os
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runtime.data import jsontext
from runtime.errors import InvalidValue

MAX_FILE_BYTES = 20 * 1024 * 1024
_MARK = "bricks/file"
_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
    "application/pdf": (0, b"%PDF-"),
}


class File(BaseModel):
    """An image or PDF for a model to see, given as its bytes or its path. A path is read at once."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["bricks/file"] = "bricks/file"
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]
    name: str | None = None
    base64: str = Field(repr=False)

    def __init__(
        self,
        data: bytes | str | os.PathLike[str],
        media_type: str | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if not isinstance(data, (bytes, bytearray)):
            name, data = name or Path(data).name, _read(Path(data))
        _check_size(len(data), name)
        media_type = media_type or _sniff(data)
        if media_type not in _SIGNATURES:
            raise InvalidValue(
                f"{name or 'The file'} is {media_type or 'of no known type'}, and a File must be a PNG, JPEG, GIF, "
                "WebP or PDF. Pass text as a string."
            )
        super().__init__(media_type=media_type, name=name, base64=b64encode(data).decode())

    # Validation must not come through here, or a model's tool arguments could name a path to read.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def data(self) -> bytes:
        """The file's bytes."""
        return b64decode(self.base64)

    @property
    def is_image(self) -> bool:
        """False for a PDF."""
        return self.media_type.startswith("image/")


def text_and_files(stored: Any) -> tuple[str, tuple[File, ...]]:
    """A stored value as a model gets it. Each file in it is lifted out, and leaves a label in its place."""
    if isinstance(stored, str):
        return stored, ()
    if _MARK not in (text := jsontext.dumps(stored)):
        return text, ()
    files: list[File] = []

    def lift(part: Any) -> Any:
        if isinstance(part, list):
            return [lift(each) for each in part]
        if not isinstance(part, dict):
            return part
        if part.get("kind") == _MARK:
            with suppress(ValueError):
                files.append(File.model_validate(part))
                return f"[file {len(files)}: {files[-1].name or files[-1].media_type}]"
        return {key: lift(each) for key, each in part.items()}

    lifted = lift(stored)
    is_prose = files and isinstance(lifted, list) and all(isinstance(each, str) for each in lifted)
    return "\n".join(lifted) if is_prose else jsontext.as_text(lifted), tuple(files)


def _read(path: Path) -> bytes:
    try:
        _check_size(path.stat().st_size, path.name)
        return path.read_bytes()
    except OSError as error:
        raise InvalidValue(f"The file {str(path)!r:.300} cannot be read: {error.strerror}. Check the path.") from None


def _sniff(data: bytes | bytearray) -> str | None:
    return next((kind for kind, (at, magic) in _SIGNATURES.items() if data.startswith(magic, at)), None)


def _check_size(size: int, name: str | None) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise InvalidValue(
            f"{name or 'The file'} has {size:,} bytes. A File has from 1 byte to {MAX_FILE_BYTES // 2**20} MiB."
        )
