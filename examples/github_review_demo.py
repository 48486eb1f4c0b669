"""Serves github_review.py, and plays both GitHub and the service that is notified. All of it stays on loopback.

Run: python examples/github_review_demo.py
"""

import hmac
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

from runtime.webhooks import new_secret, verify

GITHUB_SECRET, NOTIFY_SECRET = new_secret(), new_secret()
OPENED = {
    "action": "opened",
    "number": 7,
    "pull_request": {"title": "Search orders by name"},
    "repository": {"full_name": "example/shop"},
}
DIFF = b"""--- a/orders.py
+++ b/orders.py
@@ -0,0 +1,2 @@
+def search(db, name):
+    return db.execute(f"SELECT * FROM orders WHERE name = '{name}'")
"""
notices = queue.Queue()


class OtherSide(BaseHTTPRequestHandler):
    def do_GET(self):
        """GitHub's API."""
        self.answer(DIFF)

    def do_POST(self):
        """The service that is notified."""
        body = self.rfile.read(int(self.headers["content-length"]))
        notice = verify(body, self.headers, scheme="standard", secret=NOTIFY_SECRET).payload
        self.answer(b"")
        notices.put(notice)

    def answer(self, body):
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def send(url, what, payload, secret=GITHUB_SECRET):
    body = json.dumps(payload).encode()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    headers = {"x-github-event": "pull_request", "x-hub-signature-256": f"sha256={signature}"}
    response = httpx2.post(url, content=body, headers=headers, timeout=60, trust_env=False)
    print(f"{what}: {response.status_code} {response.text}")


def play(url):
    send(url, "A pull request is opened", OPENED)
    send(url, "GitHub sends it again", OPENED)
    send(url, "It gets a label", OPENED | {"action": "labeled"})
    send(url, "Someone without the secret tries", OPENED, secret="a guess")
    for _ in range(2):  # the review, and the end of the run
        notice = notices.get(timeout=120)
        data = notice["data"]
        if notice["type"] == "review.finished":
            print(f"review.finished: #{data['pull_request']['number']} {json.dumps(data['review'])}")
        else:
            print(f"{notice['type']}: {data['error'] or data['run_id']}, for ${data['usage']['totals']['cost']}")
        if notice["type"] not in ("review.finished", "run.done"):
            sys.exit(1)


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSide) as other, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{other.server_port}"
        env = os.environ | {"GITHUB_WEBHOOK_SECRET": GITHUB_SECRET, "GITHUB_API_URL": address, "GITHUB_TOKEN": ""}
        env |= {"NOTIFY_URL": address, "NOTIFY_SECRET": NOTIFY_SECRET, "BRICKS_MODEL": "", "no_proxy": "*"}
        team = f"{Path(__file__).with_name('github_review.py')}:team"
        command = [sys.executable, "-m", "runtime.cli", "serve", team, "--port", "0", "--store", f"{folder}/runs.db"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                link = server.stdout.readline().strip() or sys.exit("The server did not start.")
                play(httpx2.URL(link).join("/hooks/github"))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
