import pytest

from fetchline.demo.providers.generic import GenericMock
from tests.support.background import in_background
from tests.support.sites import Sites


@pytest.fixture(scope="module")
def sites():
    with Sites() as sites:
        yield sites


@pytest.fixture(scope="module")
def provider():
    with in_background(GenericMock()) as mock:
        yield mock
