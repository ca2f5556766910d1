"""The sets of domains that pauses and cancels record."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fetchline.core.domains import scopes
from fetchline.settings.model import best_match

NAMES = ["test", "a.test", "b.test", "x.a.test", "y.x.a.test"]
SCOPES = st.dictionaries(st.sampled_from([*NAMES, *(f"*.{name}" for name in NAMES)]), st.booleans())


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SCOPES, SCOPES)
def test_scopes_combine_as_sets(one, other):
    def members(scope):
        return {name for name in (*NAMES, *(f"new.{name}" for name in NAMES)) if best_match(scope, name)}

    assert members(scopes.union(one, other)) == members(one) | members(other)
    assert members(scopes.difference(one, other)) == members(one) - members(other)
