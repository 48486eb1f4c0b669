"""The other ends of webhooks: a receiver on loopback, and requests signed as each sender signs them."""

import hmac
import json
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

SECRET = "whsec_" + "c2VjcmV0" * 4
OTHER_SECRET = "whsec_" + "b3RoZXIh" * 4
SCHEMES = ["standard", "github", "stripe", "slack"]
HANG, HANG_UP = "hang", "hang up"


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self, secret=SECRET):
        return standardwebhooks.Webhook(secret).verify(self.body, self.headers)


class Receiver(ThreadingHTTPServer):
    """Gives `answers` in order, then `otherwise`. One is a status, a status with headers, `HANG` or `HANG_UP`."""

    request_queue_size = 128

    def __init__(self, *answers, otherwise=204):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.otherwise, self.requests = list(answers), otherwise, []
        self.url = f"http://127.0.0.1:{self.server_port}/notices"
        self.released = threading.Event()
        self.lock = threading.Lock()

    @property
    def notices(self):
        return [request.verified() for request in self.requests]

    @property
    def types(self):
        """In the order of the journal, which deliveries need not keep."""
        return [notice["type"] for notice in sorted(self.notices, key=lambda notice: notice["timestamp"])]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Senders that are killed hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        with server.lock:
            answer = server.answers.pop(0) if server.answers else server.otherwise
            headers = {name.lower(): value for name, value in self.headers.items()}
            server.requests.append(Request(self.path, headers, body, time.time()))
        if answer == HANG_UP:
            self.close_connection = True
            return
        if answer == HANG:
            server.released.wait()
            answer = 204
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in (headers | {"content-length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def signed(scheme, payload, *, secret=SECRET, id=None, age=0, event="pull_request", form=False):
    """A body and its headers. `payload` is raw bytes, or data that becomes JSON."""

    def hexmac(prefix):
        return hmac.new(secret.encode(), prefix.encode() + body, "sha256").hexdigest()

    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    id, at = id or str(uuid.uuid4()), int(time.time()) - age
    headers = {"Content-Type": "application/x-www-form-urlencoded" if form else "application/json"}
    if scheme == "standard":
        signature = standardwebhooks.Webhook(secret).sign(id, datetime.fromtimestamp(at, UTC), body.decode())
        headers |= {"Webhook-Id": id, "Webhook-Timestamp": str(at), "Webhook-Signature": signature}
    elif scheme == "github":
        headers |= {"X-GitHub-Delivery": id, "X-GitHub-Event": event, "X-Hub-Signature-256": f"sha256={hexmac('')}"}
    elif scheme == "stripe":
        headers |= {"Stripe-Signature": f"t={at},v1={'0' * 64},v1={hexmac(f'{at}.')},v0=old"}
    else:
        headers |= {"X-Slack-Request-Timestamp": str(at), "X-Slack-Signature": f"v0={hexmac(f'v0:{at}:')}"}
    return body, headers
