"""What a Brick's model has before it when an invocation begins."""

from __future__ import annotations

from bricks.window import Window
from runtime.data.messages import Message
from runtime.journal.events import ContextTrimmed
from runtime.journal.transcript import Transcript
from runtime.running.invocation import Invocation


def open_transcript(invocation: Invocation) -> Transcript:
    """Empty for a new invocation, unless it continues an earlier round or takes over from a handoff."""
    record, previous = invocation.record, invocation.record.previous
    if previous is not None and previous.live_transcript is not None and not invocation.resumed:
        transcript, previous.live_transcript = Transcript(previous.live_transcript.messages), None
    else:
        transcript = record.transcript() if previous is not None or invocation.resumed else Transcript()
    record.live_transcript = transcript
    invocation.steps = transcript.steps
    if previous is not None and previous.finish is not None and previous.finish.handoff:
        transcript.prompted = True
    return transcript


def open_window(invocation: Invocation, transcript: Transcript, max_turns: int | None) -> Window:
    window = Window(_conversation(invocation, max_turns), transcript.messages, transcript.task)
    if invocation.resumed:
        trims = [event for event in invocation.record.events if type(event) is ContextTrimmed]
        if trims:
            window.trim(trims[-1].max_result_chars, trims[-1].dropped_turns)
    return window


def _conversation(invocation: Invocation, max_turns: int | None) -> list[Message]:
    """The earlier turns. A Brick that is called as a tool has its task and nothing else."""
    turns = invocation.run.journal.turns
    if not turns or max_turns == 0 or not _is_node_or_root(invocation):
        return []
    messages: list[Message] = []
    for turn in turns[-max_turns:] if max_turns else turns:
        messages += turn.messages if invocation.parent is None and turn.messages else turn.summary()
        if turn.trust == "untrusted":
            invocation.distrust()
    return messages


def _is_node_or_root(invocation: Invocation) -> bool:
    while invocation.parent is not None:
        if invocation.parent.nodes is None:
            return False
        invocation = invocation.parent
    return True
