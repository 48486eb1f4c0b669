"""Model APIs, and what it takes to write a Provider of your own."""

from bricks.errors import (
    AuthError,
    ContextOverflowError,
    ProviderError,
    QuotaError,
    RateLimitError,
    RefusalError,
    ServerError,
)
from bricks.provider import ModelReply, ModelRequest, Provider, Schema

__all__ = [
    "AuthError",
    "ContextOverflowError",
    "ModelReply",
    "ModelRequest",
    "Provider",
    "ProviderError",
    "QuotaError",
    "RateLimitError",
    "RefusalError",
    "Schema",
    "ServerError",
]
