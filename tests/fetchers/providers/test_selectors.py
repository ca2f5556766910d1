"""What docs/provider-descriptions.md says of selectors."""

import pytest

from fetchline.fetchers.providers.selectors import Selector

SCOPE = {"body": {"zero": 0, "one": 1, "no": False, "empty": "", "text": "Retry after 12s", "list": [1]}}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("body.empty || body.no || body.zero || body.one", 0),
        ("not_null(body.absent, body.empty, body.one)", ""),
        ("body.zero && body.one", 1),
        ("body.no == `false`", True),
        ("body.absent == `false`", False),
        ("body.zero == `false`", False),
        ("body.one != `true`", True),
        ("!(body.absent)", True),
        ("body.text.a", None),
        ("body.list.a", None),
        ("length(body.one)", None),
        ("if(body.zero, 'yes')", "yes"),
        ("if(body.empty, 'yes')", None),
        (r"match(body.text, 'RETRY after (\d+)')", "12"),
        (r"match(body.text, '\d+s')", "12s"),
        ("match(body.text, 'never')", None),
        ("match(body.one, '1')", None),
        ("replace(body.text, ' ', '~')", "Retry~after~12s"),
        ("replace(body.absent, 'a', 'b')", None),
    ],
)
def test_a_selector_gives_the_documented_value(source, value):
    assert repr(Selector(source)(SCOPE)) == repr(value)
