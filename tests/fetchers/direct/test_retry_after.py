import time
from datetime import UTC, datetime

import pytest

from fetchline.fetchers.retry_after import MAX_WAIT_S, parse_retry_after
from tests.support.sites import status

NOW = datetime(1994, 11, 6, 8, 49, 7, tzinfo=UTC).timestamp()


@pytest.fixture
def chicago(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Chicago")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("2", 2), ("0", 0), (" 120\t", 120), ("0.503", 0.503), ("5, 7", 7), ("9" * 100, MAX_WAIT_S)],
)
def test_a_number_is_seconds(value, seconds):
    assert parse_retry_after(value, NOW) == seconds


@pytest.mark.parametrize(
    "value",
    [
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Sun, 06 Nov 1994 09:49:37 +0100",
        "1994-11-06T08:49:37Z",
        "1994-11-06 08:49:37",
    ],
)
def test_a_date_is_read_as_utc_whatever_the_local_zone(value, chicago):
    assert parse_retry_after(value, NOW) == 30


@pytest.mark.parametrize(
    "value",
    [
        *(None, "", "-1", "soon", "nan", "inf", "1_0", "1e3", "٣", "0x10", "5,", "9" * 5000),
        *("Sun, 06 Nov 1994 08:00:00 GMT", "Sun, 31 Feb 1995 08:49:37 GMT", "Sun, 06 Nov 99999 08:49:37 GMT"),
    ],
)
def test_anything_else_leaves_the_wait_to_the_backoff(value):
    assert parse_retry_after(value, NOW) is None


def test_a_unix_time_is_not_taken_for_decades_of_waiting():
    assert parse_retry_after("1800000030", 1_800_000_000) == 30
    assert parse_retry_after("1800000030000", 1_800_000_000) == 30


def test_an_unreadable_date_header_falls_back_to_our_clock():
    assert parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT", NOW, "today") == 30


async def test_a_date_counts_from_the_servers_own_clock(sites, web):
    headers = {"Date": "Sun, 06 Nov 1994 08:49:07 GMT", "Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}
    response = await web.get(sites.serve("a.test/", status(429, headers)))
    assert (response.status, response.retry_after_s) == (429, 30)
