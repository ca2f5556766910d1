"""A provider's JSON keeps its values, including those that orjson alone would change or refuse."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fetchline.pages.untyped_json import dump_json, parse_lenient_json
from tests.support.providers import driving
from tests.support.sites import Sites, status

EDGES = [sign * base + step for sign in (1, -1) for base in (2**63, 2**64, 10**19) for step in (-1, 0, 1)]
ATOMS = st.none() | st.booleans() | st.sampled_from(EDGES) | st.integers() | st.text(max_size=5)
VALUES = st.recursive(
    ATOMS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@settings(
    derandomize=True, database=None, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck)
)
@given(VALUES, st.sampled_from([None, 0, "\t"]))
def test_a_value_is_read_exactly_and_written_as_the_records_write_it(value, indent):
    assert repr(parse_lenient_json(json.dumps(value, indent=indent).encode())) == repr(value)
    assert dump_json(value) == msgspec.json.encode(value)
    assert repr(parse_lenient_json(dump_json(value))) == repr(value)


@pytest.mark.parametrize(
    ("content", "value"),
    [
        (b'\xef\xbb\xbf{"id":18446744073709551617}', {"id": 2**64 + 1}),
        (b'{"\\ud83d": "a\\udc00\\ud83d\\ude00\xff"}', {"\ufffd": "a\ufffd\U0001f600\ufffd"}),
        (b"[NaN, Infinity, -Infinity]", [None] * 3),
        (b"[1e999]", None),
        (b"[" * 1020 + b"]" * 1019, None),
        (b"[" * 100_000 + b"]" * 100_000, None),
        (b"", None),
    ],
    ids=range(7),
)
def test_faulty_json_is_repaired_or_refused(content, value):
    assert parse_lenient_json(content) == value


@pytest.mark.parametrize("depth", [254, 255, 600, 1020])
def test_whatever_depth_is_read_can_be_written(depth):
    content = b"[" * depth + b"]" * depth
    assert dump_json(parse_lenient_json(content)) in ([content] if depth <= 600 else [content, b"null"])


def test_what_only_a_description_or_an_adapter_can_hold_is_written_too():
    assert dump_json({1: float("nan")}) == b'{"1":null}'
    assert dump_json(datetime(2030, 1, 2, tzinfo=UTC)) == b'"2030-01-02T00:00:00Z"'


async def test_a_numeric_job_id_beyond_64_bits_is_polled_digit_for_digit():
    job_id = 123456789012345678901234567890
    with Sites() as sites:
        sites.serve("127.0.0.1/*", status(200, body=b'{"job_id": %d, "status": "pending"}' % job_id))
        async with driving("generic", base_url=sites.url("127.0.0.1")) as driver:
            assert (await driver.submit()).provider_job_id == str(job_id)
            await driver.poll()
    assert sites.log[-1].path.endswith(f"/jobs/{job_id}")
