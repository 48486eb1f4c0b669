import logging

from bricks.testing import call
from runtime import EventLogger
from tests.support.scripts import calling

KEY = "sk-" + "a1" * 20


def leak(order: str) -> None:
    raise ValueError(f"refused {KEY}\nFORGED \x1b[2J")


def logged(caplog, **options):
    with caplog.at_level(logging.INFO, "bricks.events"):
        brick = calling("b", call("leak", order="ORD-7 private"), tools=[leak])
        return brick.run_sync("go", run_id="r", on_run_event=EventLogger(**options))


def test_each_event_is_one_line_without_content_or_keys(caplog):
    result = logged(caplog)
    assert [record.run_event["seq"] for record in caplog.records] == [event.seq for event in result.events]
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert warning.getMessage().startswith("r b tool:error ")
    assert len(caplog.text.splitlines()) == len(result.events)
    assert not [text for text in (KEY, "private", "\x1b") if text in caplog.text]


def test_content_is_logged_on_request_and_still_masked(caplog):
    logged(caplog, content=True, patterns=[r"ORD-\d+"])
    assert "[masked] private" in caplog.text
    assert KEY not in caplog.text
