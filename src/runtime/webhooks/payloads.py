"""Reads the body of an incoming webhook, once its signature holds."""

from __future__ import annotations

import math
from typing import Any
from urllib.parse import parse_qsl

from runtime.data import jsontext
from runtime.errors import InvalidValue

MAX_DEPTH = 100
MAX_FORM_FIELDS = 1000


def is_form(body: bytes, content_type: str) -> bool:
    # curl calls every body a form unless it is told otherwise, so the body has a say too.
    declared = content_type.partition(";")[0].strip().lower() == "application/x-www-form-urlencoded"
    return declared and not body[:100].lstrip().startswith((b"{", b"["))


def read_payload(body: bytes, content_type: str) -> Any:
    """JSON, a form's fields, or the JSON in a form's one field `payload`, as GitHub and Slack send it."""
    try:
        text = body.decode("utf-8-sig")
        if is_form(body, content_type):
            fields = dict(
                parse_qsl(
                    text, keep_blank_values=True, strict_parsing=True, errors="strict", max_num_fields=MAX_FORM_FIELDS
                )
            )
            if fields.keys() != {"payload"}:
                return fields
            text = fields["payload"]
        payload = jsontext.loads(text)
    except ValueError:
        raise InvalidValue(
            f"The body must be JSON nested at most {MAX_DEPTH} deep, or a form of at most {MAX_FORM_FIELDS} fields, "
            "in UTF-8."
        ) from None
    _check_levels(payload)
    return payload


def _check_levels(payload: Any) -> None:
    level = [payload]
    for _ in range(MAX_DEPTH + 1):
        if any(type(each) is float and not math.isfinite(each) for each in level):
            raise InvalidValue("The body holds NaN or an infinite number, which JSON does not have.")
        containers = [each for each in level if isinstance(each, (dict, list))]
        if not containers:
            return
        level = [part for each in containers for part in (each.values() if isinstance(each, dict) else each)]
    raise InvalidValue(f"The body is nested too deeply. The limit is {MAX_DEPTH} levels.")
