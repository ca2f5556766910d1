import pytest

from tests.queries.forgery import Forger
from tests.queries.operating import Operator


@pytest.fixture(autouse=True)
def cache_home(tmp_path, monkeypatch):
    """Each test starts as a machine that has never asked."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def forger(deploy):
    return Forger(deploy({"kafka": {"partitions": 1}}))


@pytest.fixture
def operator(forger):
    return Operator(forger.deployment)
