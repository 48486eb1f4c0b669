"""The keys behind signatures. No message here shows a secret."""

from __future__ import annotations

import base64
import hmac
import os
from collections.abc import Sequence
from typing import Any

from runtime.errors import ConfigError

Secrets = str | Sequence[str]
"""One secret, or several while one replaces another, the newest first."""

MIN_KEY_BYTES = 24
_PREFIX = "whsec_"


def new_secret() -> str:
    """A random secret in the form of Standard Webhooks."""
    return _PREFIX + base64.b64encode(os.urandom(32)).decode()


def text_keys(secret: Secrets) -> list[bytes]:
    """For the schemes whose key is the secret as it stands."""
    secrets: Sequence[Any] = secret if isinstance(secret, (list, tuple)) else [secret]
    if not secrets or not all(isinstance(each, str) and each.strip() for each in secrets):
        raise ConfigError("A webhook's secret is missing or empty. Give a string, or a list of them while you rotate.")
    return [each.encode(errors="surrogateescape") for each in secrets]


def standard_keys(secret: Secrets) -> list[bytes]:
    """For Standard Webhooks, whose key is what the secret encodes."""
    keys = []
    for text in text_keys(secret):
        encoded = text.strip().removeprefix(_PREFIX.encode()).rstrip(b"=")
        try:
            keys.append(base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True))
        except ValueError:
            keys.append(b"")
    if min(map(len, keys)) < MIN_KEY_BYTES:
        raise ConfigError(
            f"A Standard Webhooks secret is {_PREFIX!r} and then at least {MIN_KEY_BYTES} random bytes in base64. "
            "runtime.webhooks.new_secret() makes one."
        )
    return keys


def mac(key: bytes, prefix: str, body: bytes) -> bytes:
    """HMAC-SHA256 over `prefix` and then `body`."""
    digest = hmac.new(key, prefix.encode(errors="replace"), "sha256")
    digest.update(body)
    return digest.digest()


def challenge_response(key: bytes, challenge: str) -> str:
    """Proves that we hold `key`, through a key derived from it, so that no challenge can get a delivery signed."""
    return "v1," + base64.b64encode(mac(mac(key, "wev-v1", b""), challenge, b"")).decode()


def standard_signature(key: bytes, id: str, timestamp: str, body: bytes) -> str:
    return "v1," + base64.b64encode(mac(key, f"{id}.{timestamp}.", body)).decode()
