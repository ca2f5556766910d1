"""No bytes on the requests topic make the parser raise anything but a refusal."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from fetchline.core.context import Shared
from fetchline.core.jobs.routing import job_from
from fetchline.core.state.handoffs import JobMessage, decode_job_message
from fetchline.core.step import Received
from fetchline.messages.parsing import Refusal
from fetchline.messages.request import Request
from fetchline.messages.stored import encode
from fetchline.settings import Settings

SHARED = Shared(Settings(), 8)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)
TIMES = st.sampled_from(["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2030-01-01T00:00:00"])
FIELDS = st.dictionaries(st.sampled_from(Request.__struct_fields__), ANY_JSON | TIMES, max_size=2)
RECORDS = st.binary(max_size=40) | FIELDS.map(
    lambda more: json.dumps({"url": "http://a.test/"} | more).encode()
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(RECORDS)
def test_a_record_is_refused_with_a_cause_or_becomes_a_job_that_can_be_stored(value):
    try:
        job = job_from(SHARED, Received("requests", 0, 0, 1e9, value), 1e9)
    except Refusal as refusal:
        assert refusal.detail.encode() and refusal.code.boundary in ("request", "policy")
    else:
        assert decode_job_message(encode(JobMessage(new=job))).new == job
