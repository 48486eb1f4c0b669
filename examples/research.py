"""A research team: plan the topics, study each at once, write, and revise until the critic is content.

    bricks run examples/research.py:team "Why do cities get hot?"

With --model or BRICKS_MODEL it uses that model. With neither it uses a scripted stand-in.
"""

import os
import sys
from typing import Any

from pydantic import BaseModel

from bricks import Brick
from bricks.providers import ModelRequest
from bricks.testing import ScriptedProvider
from runtime import Context
from structures import Structure, for_each


class Review(BaseModel):
    approved: bool
    feedback: str


def stand_in(request: ModelRequest) -> Any:
    first, last, rounds = request.messages[0].text, request.messages[-1].text, len(request.messages) // 2
    match request.path.rpartition("/")[2]:
        case "planner":
            return [f"{angle} ({last})" for angle in ("Causes", "Effects", "Remedies")]
        case "researcher":
            return f"Notes on {last.splitlines()[0]}."
        case "writer":
            return f"Draft {rounds + 1}, by a stand-in.\n{first}"
    return Review(approved=rounds > 0, feedback="Lead with the conclusion.")


model = None
if not os.environ.get("BRICKS_MODEL"):
    model = ScriptedProvider(stand_in)
    print("No model was given, so a scripted stand-in answers. Try --model provider:model.", file=sys.stderr)


def brief(notes: list[str] | Review, ctx: Context) -> str:
    """The writer gets the notes first and a review in each later round. It still has its own draft then."""
    if isinstance(notes, Review):
        return f"Revise your draft. {notes.feedback}"
    return "\n".join([f"Question: {ctx.input}", *(f"- {each}" for each in notes)])


planner = Brick(
    "planner", model=model, instructions="List up to five topics that answer the question.", output=list[str]
)
researcher = Brick("researcher", model=model, instructions="Give the key facts on this topic in a few lines.")
writer = Brick("writer", model=model, instructions="Write a short report from the notes.", prompt=brief)
critic = Brick("critic", model=model, instructions="Approve the report, or say what it lacks.", output=Review)
studies = for_each("studies", researcher, limit=4)

team = Structure("research", output=writer)
team.connect(planner, studies)
team.connect(studies, writer)
team.connect(writer, critic)
team.connect(critic, writer, when=lambda review: not review.approved, max_repeats=2)
