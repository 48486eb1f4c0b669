import pytest

from tests.support.postgres import DATABASES, fresh_store


def pytest_collection_modifyitems(items):
    """PostgreSQL's threads are the same under any event loop, so only the stores' own tests run it on trio too."""

    def is_surplus(item):
        chosen = getattr(getattr(item, "callspec", None), "params", {})
        is_postgres = any(chosen.get(name) == "postgres" for name in ("database", "database_or_none", "any_store"))
        return is_postgres and chosen.get("anyio_backend") == "trio" and item.path.parent.name != "stores"

    items[:] = [item for item in items if not is_surplus(item)]


@pytest.fixture(params=DATABASES)
def database(request, tmp_path):
    """The location of an empty store, of each kind of database."""
    with fresh_store(request.param, tmp_path) as location:
        yield location


@pytest.fixture(params=["memory", *DATABASES])
def database_or_none(request, tmp_path):
    with fresh_store(request.param, tmp_path) as location:
        yield location
