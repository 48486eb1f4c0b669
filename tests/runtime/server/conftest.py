import pytest


@pytest.fixture
def anyio_backend():
    """What uvicorn runs. The tests of mounting cover trio too."""
    return "asyncio"
