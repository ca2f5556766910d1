import json

import jmespath
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fetchline.fetchers.providers.selectors import Selector

ATOMS = st.sampled_from([None, True, False, 0, 1, 1.0, 200, "", "a", [], {}, [0]])
VALUES = st.recursive(ATOMS, lambda inner: st.dictionaries(st.sampled_from("ab"), inner), max_leaves=4)
PATHS = st.sampled_from(["body", "body.a", "body.b", "body.a.b", "body.a[0]", "item"])
TERMS = PATHS | st.builds("{} {} `{}`".format, PATHS, st.sampled_from(["==", "!="]), ATOMS.map(json.dumps))
EXPRESSIONS = st.recursive(
    TERMS,
    lambda inner: st.builds("({}) {} ({})".format, inner, st.sampled_from(["||", "&&"]), inner),
    max_leaves=3,
)


@settings(
    derandomize=True, database=None, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck)
)
@given(EXPRESSIONS, VALUES, ATOMS)
def test_the_shortcuts_select_what_jmespath_does(source, body, item):
    scope = {"body": body, "item": item}
    assert repr(Selector(source)(scope)) == repr(jmespath.search(source, scope))
