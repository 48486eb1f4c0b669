import pytest

from tests.support.model_server import PROVIDERS, ModelServer


@pytest.fixture
def anyio_backend():
    """Reading and writing JSON is the same on both. The tests of connections run on trio too."""
    return "asyncio"


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=PROVIDERS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param
