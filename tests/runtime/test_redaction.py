import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bricks import Brick, File
from bricks.testing import ScriptedProvider, call
from runtime import ConfigError
from runtime.journal.event_schema import event_schema
from runtime.watching.redaction import compact, mask_secrets, redact

TAIL = "Ab3" * 12
JWT = "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nabc\n-----END RSA PRIVATE KEY-----"

json_data = st.recursive(
    st.none() | st.integers() | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=30), inner, max_size=8),
)


@pytest.mark.parametrize(
    "secret",
    [*(prefix + TAIL for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-", "AIza", "hf_")), JWT, PEM],
)
def test_a_likely_secret_is_masked_wherever_it_stands(secret):
    assert mask_secrets({"a": [f"use {secret} now"], secret: 1}) == {"a": ["use [masked] now"], "[masked]": 1}
    assert mask_secrets(json.dumps(f"key\n{secret}")) == '"key\\n[masked]"'


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bearer {}",
        "authorization: Basic {}",
        "MY_API_KEY={} next",
        '{{"password": "{}"}}',
        "postgresql://app:{}@db/shop",
    ],
)
def test_a_secret_is_known_by_what_stands_before_it(template):
    assert mask_secrets(template.format("hunter2hunter2")) == template.format("[masked]")


def test_a_value_is_masked_by_its_name():
    masked = mask_secrets({"X-Api-Key": "abc", "password": "abc", "max_tokens": "abc"})
    assert masked == {"X-Api-Key": "[masked]", "password": "[masked]", "max_tokens": "abc"}


def test_ordinary_text_is_left_alone():
    text = "The bearer instrument is a risk-management-framework-for-banks, see https://example.com:8080/a@b."
    assert mask_secrets(text) == text


def test_own_patterns_are_added_and_may_overlap():
    patterns = [r"card (?P<secret>\d+)", r"\d\d-x", "z*"]
    assert mask_secrets(f"card 1234-x sk-{TAIL}", patterns=patterns) == "card [masked] [masked]"
    with pytest.raises(ConfigError, match="no regular expression"):
        mask_secrets("x", patterns=["("])


def test_large_text_keeps_a_head_and_its_true_size_in_bytes():
    assert compact("é" * 11, limit=10) == "é" * 10 + "…[22 bytes in all]"
    assert compact({"path": "a.py", "text": "x" * 5000})["path"] == "a.py"


def test_a_long_list_or_dict_keeps_its_first_entries():
    numbers = list(range(100_000))
    *head, last = compact(numbers)
    assert head == numbers[: len(head)]
    assert last == f"…[{len(json.dumps(numbers, separators=(',', ':')))} bytes in all]"
    assert list(compact({str(number): number for number in numbers}))[-1] == "…"


@settings(derandomize=True, deadline=None, database=None)
@given(json_data)
def test_compacting_keeps_the_type_and_changes_neither_its_argument_nor_what_is_small(data):
    before = json.dumps(data)
    assert type(compact(data, limit=3)) is type(data)
    assert compact(data, limit=len(before)) == data
    assert json.dumps(data) == before


async def test_redacted_events_hide_a_secret_at_the_cut_and_still_fit_their_schema():
    def fetch(url: str) -> list:
        return ["x" * 990 + f" sk-{TAIL}", File(b"%PDF-" + bytes(100_000))]

    brick = Brick("b", model=ScriptedProvider([call("fetch", url="7" * 9000), "done"]), tools=[fetch])
    result = await brick.run("go", run_id="run-7")
    events = {event.type: redact(event, patterns=[r"7|\d\d:"]) for event in result.events}
    for event in events.values():
        jsonschema.Draft202012Validator(event_schema()).validate(event)
        assert event["run_id"] == "run-7"
        assert "[masked]" not in event["at"]
    text, file = events["tool:result"]["output"]
    assert text == "x" * 990 + " [masked]…[1030 bytes in all]"
    assert file["base64"].endswith("…[133340 bytes in all]")
    assert events["model:finish"]["cost"] == "0"
    assert TAIL in next(event for event in result.events if event.type == "tool:result").output[0]
