import pytest
import uvloop

from tests.support.fetching import Authority, fetching
from tests.support.sites import Sites


def pytest_asyncio_loop_factories(config, item):
    """The worker's loop, whose sockets, TLS and timers are its own."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def sites():
    with Sites() as sites:
        yield sites


@pytest.fixture
async def web():
    async with fetching() as web:
        yield web


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(autouse=True)
def a_shared_deployment_stays_healthy(request):
    crawl = request.getfixturevalue("crawl") if "crawl" in request.fixturenames else None
    yield
    if crawl:
        crawl.check_health()
