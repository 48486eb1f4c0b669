"""A GitHub hook starts a review team, which notifies another service when it is done.

    python examples/github_review_demo.py        # all of it on this machine, without a key or an account

For real, point a repository's "Pull requests" webhook at https://your-host/hooks/github, and:

    export GITHUB_WEBHOOK_SECRET=...                 # as entered at GitHub
    export GITHUB_API_URL=https://api.github.com     # and GITHUB_TOKEN, for a private repository
    export NOTIFY_URL=... NOTIFY_SECRET=whsec_...    # the service to tell
    bricks serve examples/github_review.py:team --model provider:model
"""

import os
import sys
from typing import Literal

import httpx2
from pydantic import BaseModel, Field

from bricks import Brick
from bricks.testing import ScriptedProvider
from runtime import Budget, ConfigError, Context, Price, Runtime
from runtime.webhooks import Hook, Incoming, Webhook
from structures import parallel, sequence

MAX_DIFF_CHARS = 100_000


def setting(name: str) -> str:
    if not os.environ.get(name):
        raise ConfigError(f"Set {name}, as the top of this example says, or run examples/github_review_demo.py.")
    return os.environ[name]


GITHUB_API_URL = setting("GITHUB_API_URL")


class PullRequest(BaseModel):
    repository: str = Field(pattern=r"^[\w-]+/[\w.-]+$")  # it goes into a URL
    number: int
    title: str


class Review(BaseModel):
    verdict: Literal["approve", "request_changes"]
    summary: str


def pull_request_to_review(delivery: Incoming) -> PullRequest | None:
    """Most of what GitHub sends is no reason to spend money."""
    payload = delivery.payload
    if delivery.type != "pull_request" or payload["action"] not in ("opened", "synchronize", "ready_for_review"):
        return None
    if payload["pull_request"].get("draft"):
        return None
    repository, title = payload["repository"]["full_name"], payload["pull_request"]["title"]
    return PullRequest(repository=repository, number=payload["number"], title=title)


async def fetch_diff(pull: PullRequest) -> str:
    headers = {"accept": "application/vnd.github.diff"}
    if token := os.environ.get("GITHUB_TOKEN"):
        headers["authorization"] = f"Bearer {token}"
    async with httpx2.AsyncClient(base_url=GITHUB_API_URL, headers=headers, timeout=30) as github:
        response = await github.get(f"/repos/{pull.repository}/pulls/{pull.number}")
    diff = response.raise_for_status().text
    rest = "\n[The rest of the diff is left out. Say so.]" if len(diff) > MAX_DIFF_CHARS else ""
    return f"{pull.title}\n\n{diff[:MAX_DIFF_CHARS]}{rest}"


def publish(review: Review, ctx: Context) -> Review:
    ctx.emit("review.finished", {"pull_request": ctx.input, "review": review})
    return review


def stand_in(request):
    """Plays all three Bricks by a few rules, so that the example runs without a key."""
    brick, text = request.path.rpartition("/")[2], request.messages[-1].text
    if brick == "security":
        return "Problem: the SQL is built from the user's text." if 'execute(f"' in text else "No findings."
    if brick == "tests":
        return "No findings." if "test_" in text else "Problem: no test covers the change."
    problems = [part.partition('"')[0] for part in text.split("Problem: ")[1:]]
    return Review(verdict="request_changes" if problems else "approve", summary=" ".join(problems) or "Looks good.")


model = None  # which means --model, or BRICKS_MODEL
if not os.environ.get("BRICKS_MODEL"):
    print("No model was given, so a script stands in for one, with made-up tokens and prices.", file=sys.stderr)
    model = ScriptedProvider(stand_in, usage=(900, 60), name="stand-in")

# Anyone can write a diff, so the Bricks that read it get no tools, and each review has a ceiling.
security = Brick("security", model=model, instructions="List the security problems in this diff, briefly.")
tests = Brick("tests", model=model, instructions="List what this diff changes without a test, briefly.")
editor = Brick("editor", model=model, instructions="Merge these findings into one short review.", output=Review)

team = sequence("review", fetch_diff, parallel("readers", security, tests), editor, publish)
team.budget = Budget(cost="0.50")

hooks = [Hook("github", team, scheme="github", secret=setting("GITHUB_WEBHOOK_SECRET"), input=pull_request_to_review)]
runtime = Runtime(
    price_table={"stand-in:*": Price(input="1.00", output="5.00")},
    webhooks=[Webhook(setting("NOTIFY_URL"), secret=setting("NOTIFY_SECRET"), events=["review.*", "run.*"])],
)
