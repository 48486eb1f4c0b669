import os
import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The address of a llama.cpp server of our own, so that its counters count our calls alone."""
    if not (ROOT / ".cache/local-model/smol.gguf").exists():
        outcome = pytest.fail if os.environ.get("BRICKS_TEST_REQUIRE_MODEL") else pytest.skip
        outcome("The real model is not set up. Run: scripts/local-model --setup")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "log"
    command = [ROOT / "scripts/local-model", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_ready(url):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url):
    try:
        return httpx2.get(f"{url}/health").is_success
    except httpx2.TransportError:
        return False
