"""Parses XML with lxml, into a tree that the same CSS selectors can search as they do HTML."""

import re
from html import escape, unescape

from lxml import etree
from selectolax.lexbor import LexborHTMLParser, LexborNode

CDATA_OR_COMMENT = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z))", re.DOTALL)
"""Matches the parts of XML in which an ampersand needs no escape."""

_CDATA_OR_AMPERSAND = re.compile(CDATA_OR_COMMENT.pattern + r"|&(?:#?\w{1,32};)?", re.DOTALL)
_XML_NAMESPACE = "http://www.w3.org/XML/1998/namespace"


def parse_xml(text: str) -> LexborHTMLParser:
    """Parses an XML document. Raises ValueError if it is malformed or nested more than 256 deep.

    No DTD, file or URL is loaded, and no entity that the document defines is expanded.
    """
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        huge_tree=False,
        remove_comments=True,
        remove_pis=True,
        recover=True,
    )
    root = etree.fromstring(_CDATA_OR_AMPERSAND.sub(_escape_ampersand, text.lstrip()).encode(), parser)
    # Recovery is only for harmless errors, such as an undeclared prefix. After a fatal one it drops text.
    for error in parser.error_log.filter_from_fatals():
        raise ValueError(f"{error.message.strip()[:200]}, in line {error.line}")
    tree = LexborHTMLParser("")
    assert tree.body is not None
    _copy_element(root, tree.body, tree)
    return tree


def _escape_ampersand(found: re.Match[str]) -> str:
    """Makes valid XML of the bare ampersands and HTML entities that many feeds have."""
    return found[1] or escape(unescape(found[0]))


def _copy_element(element: etree._Element, parent: LexborNode, tree: LexborHTMLParser) -> None:
    """Appends a copy of an element to `parent`, with names as the document wrote them, in lower case."""
    name = str(element.tag).rpartition("}")[2]
    node = tree.create_node(f"{element.prefix}:{name}" if element.prefix else name)
    parent.insert_child(node, move=True)
    for attribute, value in element.items():
        node.attrs[_prefixed_name(attribute, element).lower()] = value
    if element.text:
        node.insert_child(element.text)
    for child in element:
        _copy_element(child, node, tree)
        if child.tail:
            node.insert_child(child.tail)


def _prefixed_name(attribute: str, element: etree._Element) -> str:
    """Turns lxml's `{namespace}name` back into `prefix:name`."""
    if not attribute.startswith("{"):
        return attribute
    namespace, _, name = attribute[1:].rpartition("}")
    prefixes = {uri: prefix for prefix, uri in element.nsmap.items() if prefix} | {_XML_NAMESPACE: "xml"}
    return f"{prefixes[namespace]}:{name}"
