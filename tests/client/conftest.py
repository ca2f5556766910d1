import pytest

from tests.support.deployment import Deployment
from tests.support.sites import Sites

HOSTS = [f"{name}.test" for name in ("shop", "slow", "held", "big", "news", "docs")]


@pytest.fixture(scope="package")
def sites():
    with Sites() as sites:
        yield sites


@pytest.fixture(scope="package")
def deployment(tmp_path_factory, bootstrap):
    with Deployment(bootstrap, tmp_path_factory.mktemp("client"), hosts=HOSTS) as deployment:
        deployment.start_worker()
        yield deployment
