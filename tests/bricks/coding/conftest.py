import pytest

from tests.support.coding import BROKEN, make


@pytest.fixture
def repo(tmp_path):
    return make(tmp_path / "around" / "repo", BROKEN)
