"""Short ways to declare scripted Bricks and to read their runs."""

import anyio

from bricks import Brick
from bricks.testing import ScriptedProvider


def scripted(name, *replies, usage=(10, 5), **options):
    """A Brick that gives these replies in order, or answers by one function."""
    script = replies[0] if len(replies) == 1 and callable(replies[0]) else replies
    return Brick(name, model=ScriptedProvider(script, usage=usage), **options)


def echo(name, **options):
    """A Brick that answers `name(<what it was told>)`."""
    return scripted(name, lambda request: f"{name}({request.messages[-1].text})", **options)


def calling(name, *calls, **options):
    """A Brick that makes these calls in one turn and answers with their results. It keeps no state, so it resumes."""

    def reply(request):
        if request.messages[-1].role != "tool":
            return list(calls)
        return "|".join(message.text for message in request.messages[-len(calls) :])

    return scripted(name, reply, **options)


def of_type(result, type):
    return [event for event in getattr(result, "events", result) if event.type == type]


def tool_texts(result):
    return [message.text for message in result.messages if message.role == "tool"]


async def until(condition):
    """Wait for a sync or async condition."""
    with anyio.fail_after(60):
        while True:
            outcome = condition()
            if await outcome if hasattr(outcome, "__await__") else outcome:
                return
            await anyio.sleep(0.005)
