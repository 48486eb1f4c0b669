"""The team behind the version 1 fixture and cassette. Changing what it asks would make them drift."""

from pydantic import BaseModel

from bricks import Brick, File
from structures import sequence

PNG = b"\x89PNG\r\n\x1a\n" + b"\0" * 8


class Ticket(BaseModel):
    kind: str
    order: int


def look_up(order: int) -> list:
    """Find an order."""
    return [f"Order {order}: café, 12 €", File(PNG)]


def billing(model="openai:gpt-6-luna"):
    return Brick("billing", model=model, instructions="Settle it.\nBe brief.", tools=[look_up])


def support():
    return sequence("support", Brick("triage", model="anthropic:claude-sonnet-5-5", output=Ticket), billing())
