import pytest

from tests.support.sites import Sites


@pytest.fixture
def sites():
    with Sites() as started:
        yield started
