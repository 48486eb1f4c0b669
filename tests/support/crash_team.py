"""A team with a loop, a join, a map, a Brick inside a tool and an approval, which logs all that it really does.

As a program: `python -m tests.support.crash_team STORE LOG [SEQ]` runs or resumes it, and is killed at event SEQ.
"""

import os
import signal
import sys
from pathlib import Path

import anyio
from pydantic import BaseModel

from bricks import tool
from bricks.testing import call
from runtime import Completed, Context, Price, RunExists, Runtime
from structures import Structure, for_each
from tests.support.scripts import scripted

PRICES = {"scripted:*": Price(input="3", output="15")}


class Verdict(BaseModel):
    good: bool


def build(log):
    def model(name, reply, **options):
        def logged(request):
            log(f"model {name} {request.messages[0].text} {len(request.messages)}")
            return reply(request.messages)

        return scripted(name, logged, **options)

    expert = model("expert", lambda messages: f"facts on {messages[0].text}")

    async def consult(topic: str, ctx: Context) -> str:
        ctx.emit("consulting", topic)
        answer = (await expert.run(topic)).output
        log(f"tool consult {topic}")
        return answer

    def count(topic: str) -> int:
        log(f"tool count {topic}")
        return len(topic)

    @tool(needs_approval=True)
    async def publish(text: str) -> str:
        log("tool publish")
        return "published"

    def plan(question) -> list[str]:
        log("node plan")
        return ["ants", "bees"]

    async def style(question):
        log("node style")
        return "terse"

    def is_weak(verdict):
        log(f"when {verdict.good}")
        return not verdict.good

    def research(messages):
        if len(messages) == 1:
            return [call("consult", topic=messages[0].text), call("count", topic=messages[0].text)]
        return f"{messages[-2].text} ({messages[-1].text})"

    def release(messages):
        return (
            call("publish", text=messages[0].text) if len(messages) == 1 else f"{messages[-1].text}: {messages[0].text}"
        )

    studies = for_each("studies", model("researcher", research, tools=[consult, count]))
    writer = model("writer", lambda messages: f"draft {len(messages)} of {messages[0].text}")
    critic = model("critic", lambda messages: Verdict(good=len(messages) > 1), output=Verdict)
    editor = model("editor", release, tools=[publish], prompt=lambda verdict, ctx: ctx.outputs["writer"])
    team = Structure("team").connect(plan, studies).connect(studies, writer).connect(style, writer)
    team.connect(writer, critic).connect(critic, writer, when=is_weak, max_repeats=3)
    return team.connect(critic, editor, otherwise=True)


async def see_through(team, result, published, **options):
    """Answer every request as an operator would, who can look up whether the article went out."""
    while result.status == "paused":
        decisions = {
            r.id: Completed("published") if r.kind == "in_doubt" and published() else True for r in result.pending
        }
        result = await team.resume(result, decisions=decisions, **options)
    return result


async def main(store, log_path, kill_at="0"):
    def log(line):
        with Path(log_path).open("a") as file:
            file.write(line + "\n")

    def kill(event):
        if event.seq == int(kill_at):
            os.kill(os.getpid(), signal.SIGKILL)

    team, runtime = build(log), Runtime(store=store, price_table=PRICES, on_run_event=kill)
    try:
        result = await team.run("insects", runtime=runtime, run_id="r")
    except RunExists:
        result = await team.resume("r", runtime=runtime)
    print((await see_through(team, result, lambda: "tool publish" in Path(log_path).read_text())).output)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
