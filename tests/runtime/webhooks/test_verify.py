import json
from urllib.parse import urlencode

import pytest
import standardwebhooks

from runtime import ConfigError, InvalidValue
from runtime.webhooks import Incoming, InvalidSignature, new_secret, verify
from tests.support.webhooks import OTHER_SECRET, SCHEMES, SECRET, signed

every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def check(scheme, payload, **options):
    return verify(*signed(scheme, payload, **options), scheme=scheme, secret=SECRET)


@pytest.mark.parametrize(
    ("scheme", "payload", "id", "type"),
    [
        ("standard", {"type": "user.created", "data": "é"}, "d1", "user.created"),
        ("github", {"action": "opened"}, "d1", "pull_request"),
        ("stripe", {"id": "evt_1", "type": "invoice.paid"}, "evt_1", "invoice.paid"),
        ("slack", {"event_id": "Ev1", "type": "event_callback", "event": {"type": "message"}}, "Ev1", "message"),
    ],
)
def test_a_signed_request_is_read(scheme, payload, id, type):
    delivery = check(scheme, payload, id="d1")
    assert (delivery.id, delivery.type, delivery.payload, delivery.handshake) == (id, type, payload, None)


@every_scheme
def test_another_secret_a_changed_body_or_no_signature_is_refused(scheme):
    body, headers = signed(scheme, {"a": 1})
    for request in (signed(scheme, {"a": 1}, secret=OTHER_SECRET), (body + b" ", headers), (body, {})):
        with pytest.raises(InvalidSignature):
            verify(*request, scheme=scheme, secret=SECRET)


@every_scheme
@pytest.mark.parametrize("junk", ["", "é\ud800", "v1,", "t=,v1=", "t=" + "9" * 5000, "9" * 5000, "nan", "١٢٣"])
def test_junk_in_a_signed_header_is_only_a_wrong_signature(scheme, junk):
    body, headers = signed(scheme, {"a": 1})
    for name in headers.keys() - {"Content-Type", "X-GitHub-Delivery", "X-GitHub-Event"}:
        with pytest.raises(InvalidSignature):
            verify(body, headers | {name: junk}, scheme=scheme, secret=SECRET)


@pytest.mark.parametrize("scheme", ["standard", "stripe", "slack"])
def test_a_signature_holds_for_five_minutes_either_way(scheme):
    for age in (270, -270):
        assert check(scheme, {"a": 1}, age=age).payload == {"a": 1}
    for age in (330, -330):
        with pytest.raises(InvalidSignature, match="clocks"):
            check(scheme, {"a": 1}, age=age)


@every_scheme
def test_either_secret_is_accepted_during_a_rotation(scheme):
    for secret in (SECRET, OTHER_SECRET):
        assert verify(*signed(scheme, {"a": 1}, secret=secret), scheme=scheme, secret=[SECRET, OTHER_SECRET]).payload


def test_an_id_with_a_dot_is_refused():
    with pytest.raises(InvalidSignature, match="dot"):
        check("standard", {}, id="a.1")


@pytest.mark.parametrize("scheme", ["github", "slack"])
def test_json_inside_a_form_is_unwrapped(scheme):
    body = urlencode({"payload": json.dumps({"text": "a&b=é"})}).encode()
    assert check(scheme, body, form=True).payload == {"text": "a&b=é"}


def test_json_that_curl_calls_a_form_is_json():
    assert check("github", {"a": "b=c"}, form=True).payload == {"a": "b=c"}


def test_a_slack_command_is_read_without_its_token():
    delivery = check("slack", b"token=hush&command=%2Fask&text=&trigger_id=1.2", form=True)
    assert (delivery.id, delivery.type) == ("1.2", "/ask")
    assert delivery.payload == {"command": "/ask", "text": "", "trigger_id": "1.2"}


@pytest.mark.parametrize(
    ("body", "form"),
    [
        pytest.param(b"", False, id="empty"),
        pytest.param(b'{"a":', False, id="cut off"),
        pytest.param(b'"\xff"', False, id="not UTF-8"),
        pytest.param(b"1" * 100_000, False, id="a huge number"),
        pytest.param(b"[" * 101 + b"]" * 101, False, id="too deep"),
        pytest.param(b'{"a":' * 500 + b"1" + b"}" * 500, False, id="deeper"),
        pytest.param(b"[" * 1_000_000, False, id="bottomless"),
        pytest.param(b"no fields", True, id="no form"),
        pytest.param(b"a=%ff", True, id="a form not in UTF-8"),
        pytest.param(b"payload=%7B", True, id="bad JSON in a form"),
        pytest.param(b"a=1&" * 2000, True, id="too many fields"),
    ],
)
def test_a_malformed_body_is_refused(body, form):
    with pytest.raises(InvalidValue, match="body"):
        check("github", body, form=form)


@pytest.mark.parametrize("body", [b"NaN", b'{"a": [-Infinity]}', b"[1e999]"])
def test_a_number_that_json_does_not_have_is_refused(body):
    with pytest.raises(InvalidValue, match="NaN"):
        check("github", body)


def test_the_deepest_body_allowed_is_read():
    assert check("github", b"[" * 100 + b"]" * 100).payload


def test_the_standard_challenge_is_answered_as_the_library_expects():
    body, headers = signed("standard", b"")
    answer = verify(body, headers | {"webhook-challenge": "abc="}, scheme="standard", secret=SECRET).handshake
    expected = standardwebhooks.Webhook(SECRET).endpoint_verification_response("abc=")
    assert (answer.status, answer.headers) == (204, {"webhook-challenge-response": expected})


def test_a_challenge_does_not_stand_in_for_a_signature():
    with pytest.raises(InvalidSignature):
        verify(b"{}", {"webhook-challenge": "abc="}, scheme="standard", secret=SECRET)


def test_a_new_secret_works_with_the_library():
    secret = new_secret()
    assert verify(*signed("standard", [1], secret=secret), scheme="standard", secret=secret).payload == [1]


@pytest.mark.parametrize("secret", ["", None, [], [SECRET, ""], b"bytes", "whsec_c2hvcnQ=", "plain words, and many"])
def test_a_useless_secret_is_refused_without_being_shown(secret):
    with pytest.raises(ConfigError, match="secret") as raised:
        verify(b"", {}, scheme="standard", secret=secret)
    assert not any(part in str(raised.value) for part in ("c2", "plain words"))


def test_a_body_that_is_no_longer_raw_is_refused():
    with pytest.raises(ConfigError, match="raw bytes"):
        verify({"a": 1}, {}, scheme="github", secret=SECRET)


def test_an_incoming_is_made_by_keyword_only():
    assert Incoming(id="1", type="push", payload={}, key="1", headers={}).handshake is None
    with pytest.raises(TypeError, match="positional"):
        Incoming("1", "push", {}, "1", {})


@pytest.mark.parametrize(("payload", "problem"), [([], "JSON object"), ({"type": "url_verification"}, "challenge")])
def test_a_signed_request_that_slack_would_never_send_is_malformed(payload, problem):
    with pytest.raises(InvalidValue, match=problem):
        check("slack", payload)
