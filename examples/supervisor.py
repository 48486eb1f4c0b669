"""A lead that hands parts of a question to two workers, and writes the answer from theirs.

    bricks run examples/supervisor.py:team "Can we ship 30 lamps, and what would they cost?"

With --model or BRICKS_MODEL it uses that model. With neither it uses a scripted stand-in.
"""

import os
import re
import sys
from decimal import Decimal
from typing import Any

from bricks import Brick
from bricks.providers import ModelRequest
from bricks.testing import ScriptedProvider, call
from structures import supervisor

STOCK = {"lamp": 42, "desk": 3}
PRICES = {"lamp": Decimal("24.50"), "desk": Decimal("310")}


def units_in_stock(product: str) -> str:
    """Look up the stock of a product: lamp or desk."""
    return f"{STOCK.get(product, 0)} in stock."


def quote(product: str, quantity: int) -> str:
    """Price an order of a product: lamp or desk."""
    return f"{quantity} cost ${PRICES[product] * quantity}."


def stand_in(request: ModelRequest) -> Any:
    question = request.messages[0].text
    if request.messages[-1].role == "tool":
        return " ".join(message.text for message in request.messages if message.role == "tool")
    product, number = "desk" if "desk" in question else "lamp", re.search(r"\d{1,6}", question)
    match request.path.rpartition("/")[2]:
        case "warehouse":
            return call("units_in_stock", product=product)
        case "pricing":
            return call("quote", product=product, quantity=int(number[0]) if number else 1)
    return [call("warehouse", input=question), call("pricing", input=question)]


model = None
if not os.environ.get("BRICKS_MODEL"):
    model = ScriptedProvider(stand_in)
    print("No model was given, so a scripted stand-in answers. Try --model provider:model.", file=sys.stderr)

lead = Brick("lead", model=model, instructions="Ask your workers for the facts, then answer in two sentences.")
warehouse = Brick("warehouse", model=model, description="Knows what is in stock.", tools=[units_in_stock])
pricing = Brick("pricing", model=model, description="Prices orders.", tools=[quote])

team = supervisor("sales", lead, [warehouse, pricing], max_depth=1)
