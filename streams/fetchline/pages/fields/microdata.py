"""Reads a page's microdata and RDFa as items, in the shape that JSON-LD would give them."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from fetchline.pages.fields.items import MAX_SCALAR_CHARS, Item, term


class _Syntax(NamedTuple):
    scope: str
    type: str
    property: str
    long_texts: tuple[str, ...] = ()


_MICRODATA = _Syntax("itemscope", "itemtype", "itemprop")
_RDFA = _Syntax("typeof", "typeof", "property")
_OTHER_PRODUCTS = {"isRelatedTo", "isSimilarTo", "isAccessoryOrSparePartFor", "isConsumableFor", "addOn"}
_NESTED = {*_OTHER_PRODUCTS, "hasVariant", "itemListElement", "item", "itemReviewed"}
_LINKS = {"url", "availability", "itemCondition", "priceType"}
_MAX_DEPTH = 4
_MAX_VALUES = 100
_MAX_NODES_IN_VALUE = 60


def microdata_items(
    tree: LexborHTMLParser, is_wanted: Callable[[Item], bool], long_texts: tuple[str, ...] = ()
) -> Iterator[Item]:
    """Yields the items of the wanted types, except those that are a list's entries or another's relations.

    Only the start of an element's text is read, unless its property is among `long_texts`.
    """
    return _items(tree, is_wanted, _MICRODATA._replace(long_texts=long_texts))


def rdfa_items(tree: LexborHTMLParser, is_wanted: Callable[[Item], bool]) -> Iterator[Item]:
    """Like `microdata_items`, for RDFa."""
    return _items(tree, is_wanted, _RDFA)


def _items(tree: LexborHTMLParser, is_wanted: Callable[[Item], bool], syntax: _Syntax) -> Iterator[Item]:
    for node in tree.css(f"[{syntax.scope}][{syntax.type}]"):
        item = _empty_item(node, syntax)
        if is_wanted(item) and term(node.attrs.get(syntax.property)) not in _NESTED:
            yield _read_properties(item, node, syntax, 0)


def _empty_item(scope: LexborNode, syntax: _Syntax) -> Item:
    return {"@type": (scope.attrs.get(syntax.type) or "").split()}


def _read_properties(item: Item, scope: LexborNode, syntax: _Syntax, depth: int) -> Item:
    pending = list(scope.iter())[::-1]
    while pending:
        node = pending.pop()
        attributes = node.attributes if node.is_element_node else {}
        names = [term(name) for name in (attributes.get(syntax.property) or "").split()[:4]]
        if syntax.scope not in attributes:
            for name in names:
                is_long = depth == 0 and name in syntax.long_texts and name not in item
                if len(values := item.setdefault(name, [])) < _MAX_VALUES:
                    values.append(_value(node, name, is_long))
            pending += list(node.iter())[::-1]
        elif depth < _MAX_DEPTH:
            inner = _empty_item(node, syntax)
            # Many shops nest an offer in its product and forget to name the property.
            if not names and term(inner["@type"]).endswith("Offer"):
                names = ["offers"]
            if names:
                _read_properties(inner, node, syntax, depth + 1)
            for name in names:
                item.setdefault(name, []).append(inner)
    return item


def _value(node: LexborNode, name: str, is_long: bool) -> str:
    keys = ["content", "datetime", "value", "resource"]
    if node.tag == "link" or name in _LINKS:
        keys.append("href")
    if stated := next(filter(None, map(node.attrs.get, keys)), None):
        return stated
    if is_long:
        return node.text(separator=" " * (name == "articleBody"))
    nodes = islice(node.traverse(include_text=True), _MAX_NODES_IN_VALUE)
    return "".join((each.text_content or "")[:MAX_SCALAR_CHARS] for each in nodes if each.is_text_node)
