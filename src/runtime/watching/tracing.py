"""OpenTelemetry, for spans of your own."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


def get_tracer(name: str) -> Tracer:
    """An OpenTelemetry tracer. It does nothing until the program sets up an SDK."""
    from opentelemetry import trace

    return trace.get_tracer(name)
