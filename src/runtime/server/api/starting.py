"""`POST /runs`."""

from __future__ import annotations

import json
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from runtime.checks import check_id
from runtime.cost.budget import Budget
from runtime.errors import list_problems
from runtime.runnable import Runnable
from runtime.running import launch
from runtime.running.options import Options
from runtime.server.access import digest
from runtime.server.answers import json_response
from runtime.server.api.runs import describe
from runtime.server.catalog import opening_of
from runtime.server.reading import Fields, read_json
from runtime.server.service import Visit


class NewRun(Fields):
    input: Any
    target: str | None = None
    conversation: str | None = None
    tags: dict[str, str] | None = None
    budget: dict[str, Any] | None = None


async def start_run(visit: Visit) -> Response:
    asked = await read_json(visit.request, NewRun)
    team = _team(visit, asked.target)
    _check_input(team, asked.input)
    options = _options(visit, asked, team)
    run_id = await launch.submit(team, asked.input, options, visit.runtime)
    entry = await visit.catalog.find(run_id)
    if not entry.info.pruned:
        first = opening_of(await visit.catalog.record(entry))  # an earlier request's, if the key was used before
        if (first.origin or {}).get("request") != (options.origin or {}).get("request"):
            raise HTTPException(409, "This Idempotency-Key was used for a different request. Use a new key.")
        visit.lend_deps(first)
    return json_response(await describe(visit, run_id), 202, {"Location": visit.url("runs", run_id)})


def _team(visit: Visit, name: str | None) -> Runnable[Any]:
    targets = visit.service.targets
    if name is None and len(targets) == 1:
        (name,) = targets
    if not targets:
        raise HTTPException(400, "This server has no targets to start. Use `bricks serve TARGET`.")
    if name is None or name not in targets:
        raise HTTPException(400, f"The body's target must be one of {', '.join(targets)}.")
    return targets[name]


def _check_input(team: Runnable[Any], input: Any) -> None:
    if team._input_type.adapter is not None:
        try:
            team._input_type.load(input)
        except ValidationError as error:
            raise HTTPException(400, f"The input does not fit {team.name}: {list_problems(error):.1000}.") from None


def _options(visit: Visit, asked: NewRun, team: Runnable[Any]) -> Options:
    access, key, conversation = visit.access, visit.request.headers.get("idempotency-key"), asked.conversation
    origin = {**visit.service.origins.get(team.name, {}), "caller": access.identity}
    if key is not None:
        check_id(key, "value of Idempotency-Key")
        origin["request"] = digest(json.dumps(dict(asked) | {"target": team.name}, sort_keys=True))
    if conversation is not None and access.tags:
        check_id(conversation, "conversation id")
        conversation = access.own("conversation", conversation)
    if asked.tags and access.tags:  # they could put the run into another caller's list, and onto its bill
        raise HTTPException(403, "The server sets this caller's tags. Leave them out of the body.")
    return Options(
        run_id=None if key is None else access.own("run", key),
        conversation=conversation,
        tags=access.tags or asked.tags,
        budget=_budget(visit, asked.budget),
        origin=origin,
        needs_deps=access.deps is not None,
    )


def _budget(visit: Visit, limits: dict[str, Any] | None) -> Budget | None:
    if limits is None:
        return visit.access.budget
    if visit.access.budget is not None:
        raise HTTPException(403, "The server sets this caller's budget. Leave it out of the body.")
    if not limits.keys() <= {"cost", "tokens", "calls", "seconds"}:  # a key would spend from a shared ceiling
        raise HTTPException(400, "The body's budget takes cost, tokens, calls and seconds.")
    return Budget(**limits)
