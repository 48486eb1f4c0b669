from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

from runtime import CheckpointState, InMemoryCheckpointer, InvalidValue, RunFailed, Runtime
from structures import parallel, sequence
from tests.support.scripts import scripted


@dataclass
class Point:
    x: int


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    made_at: datetime = Field(alias="madeAt")


class Login(BaseModel):
    password: SecretStr


def giving(value, annotation=None):
    def node(_):
        return value

    if annotation is not None:
        node.__annotations__["return"] = annotation
    return sequence("team", node)


@dataclass
class Twin:
    x: int


@dataclass
class Solid(Point):
    z: int


class Aliased(BaseModel):
    user: int = Field(0, serialization_alias="userId", validation_alias="user_id")
    notes: dict[str, Any] = {}


class Lossy(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
    hidden: str = Field("", exclude=True)


NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (Point(1), Point, Point(1)),
        (Point(1), None, {"x": 1}),
        ((1, 2), tuple[int, int], (1, 2)),
        ((1, 2), None, [1, 2]),
        ({1: Decimal("0.10")}, dict[int, Decimal], {1: Decimal("0.10")}),
        ({1: NOON}, None, {"1": "2026-01-02T12:00:00Z"}),
        (Strict(madeAt=NOON), Strict, Strict(madeAt=NOON)),
        (b"\xff\x00", bytes, b"\xff\x00"),
        (float("inf"), float, float("inf")),
        ([float("nan")], None, ["NaN"]),
        (10**40, None, 10**40),
        ("nul \0 and lone \ud800", str, "nul \0 and lone \ud800"),
        ({"k": ["\udfff" * 5000]}, None, {"k": ["\udfff" * 5000]}),
        (["\ud800"], list[str], ["\ud800"]),
        ({"$parts": ["x" * 5000], "n": list(range(3000))}, None, {"$parts": ["x" * 5000], "n": list(range(3000))}),
        (None, None, None),
        (Aliased(user_id=5, notes={"at": NOON}), Aliased, Aliased(user_id=5, notes={"at": "2026-01-02T12:00:00Z"})),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_is_the_same_in_a_live_run_and_after_a_resume(value, annotation, expected, tmp_path):
    team, runtime = giving(value, annotation), Runtime(store=tmp_path / "runs.db")
    live = team.run_sync("go", runtime=runtime)
    assert live.output == team.resume_sync(live.run_id, runtime=runtime).output == expected


def test_a_models_answer_is_validated_once_however_its_type_dumps():
    team = sequence("team", scripted("b", '{"cents": 5, "hidden": "kept"}', output=Lossy))
    live = team.run_sync("go")
    assert live.output == team.resume_sync(live).output == Lossy(cents=5, hidden="kept")


def test_postponed_annotations_find_local_classes():
    @dataclass
    class Local:
        n: int

    def node(value: "Local") -> "list[Local]":
        return [value]

    assert sequence("team", node).run_sync({"n": 1}).output == [Local(1)]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


circular = []
circular.append(circular)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ({"a": object()}, None, "cannot be stored as JSON: it holds a object"),
        (b"\xff", None, "cannot be stored"),
        (circular, None, "cannot be stored"),
        (nested(195), None, "nested at most 190"),
        ("five", int, "does not fit its declared type int"),
        (Login(password="hunter2"), Login, "holds a secret"),
        ([Login(password="hunter2")], None, "holds a secret"),
        (Twin(1), Point | Twin, "come back changed"),
        (Solid(1, 2), Point, "come back changed"),
        (Lossy(cents=5), Lossy, "come back changed"),
        ("é" * (16 * 2**20 + 1), None, "32 MiB"),
        (["x" * 2**20] * 33, None, "32 MiB"),
    ],
    ids=range(12),
)
def test_a_value_that_cannot_make_the_round_trip_is_refused_and_named(value, annotation, message):
    with pytest.raises(RunFailed, match=f"The result of team/node .*{message}") as caught:
        giving(value, annotation).run_sync("go")
    assert "hunter2" not in str(caught.value)


def test_the_largest_and_deepest_values_are_stored(tmp_path):
    for value in ("x" * 32 * 2**20, nested(189)):
        team, runtime = giving(value), Runtime(store=tmp_path / "runs.db")
        run_id = team.run_sync("go", runtime=runtime).run_id
        assert team.resume_sync(run_id, runtime=runtime).output == value


def test_an_input_that_cannot_be_stored_starts_no_run():
    with pytest.raises(InvalidValue, match="The input of team"):
        giving(1).run_sync(object())


def test_a_node_that_changes_its_input_changes_nothing_else():
    async def first(items):
        items.append("first")
        return items

    async def second(items: list[str], ctx):
        ctx.input.append("second")
        return items + ctx.input

    given = ["start"]
    result = parallel("team", first, second).run_sync(given)
    assert result.output == {"first": ["start", "first"], "second": ["start", "start"]}
    assert given == result.events[0].input == ["start"]


async def test_the_deepest_value_is_read_back_from_a_checkpoint():
    checkpointer, deepest = InMemoryCheckpointer(), nested(189)
    await scripted("b", "ok").run(deepest, runtime=Runtime(checkpointer), run_id="r")
    state = CheckpointState.model_validate_json((await checkpointer.load("r")).model_dump_json())
    assert state.events[0].input == deepest
