import os

import pytest


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """No test may pick up the developer's keys, models or store."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name in ("BRICKS_MODEL", "BRICKS_STORE"):
            monkeypatch.delenv(name)
