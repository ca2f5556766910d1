"""Finds the encoding that markup declares: https://html.spec.whatwg.org/#prescan-a-byte-stream"""

import re

import webencodings

# The standard suggests 1024 bytes, but a browser's parser also obeys a declaration that it meets later.
PRESCAN_BYTES = 32 * 1024

_ATTRIBUTE = (
    rb"[\t\n\f\r /]*+([^\t\n\f\r />][^\t\n\f\r />=]*+)"
    rb"""(?:[\t\n\f\r ]*+=[\t\n\f\r ]*+(?:"([^"]*+)"?|'([^']*+)'?|([^\t\n\f\r >]*+)))?"""
)
_ATTRIBUTES = re.compile(_ATTRIBUTE)
_TAG_END = re.compile(rb"[\t\n\f\r /]*+>")
_OPENING = re.compile(
    rb"<(?:(?P<comment>!(?=--))|(?P<meta>meta(?=[\t\n\f\r /]))|(?P<tag>/?[a-z][^\t\n\f\r >]*+)|[!/?])",
    re.IGNORECASE,
)
# Most pages declare it first thing, after tags in which nothing can hide. That needs no walk.
_USUAL_START = re.compile(
    rb"""(?:\s*+<(?:!doctype [^>]{1,200}+|"""
    rb"""(?:html|head)(?:\s++[\w:-]++="[^"]{0,200}+"){0,9}+\s*+)>){0,3}+\s*+"""
    rb"""<meta (?:charset="|http-equiv="content-type" content="text/html; ?charset=)([\w-]{1,20})" ?/?>""",
    re.IGNORECASE,
)
_CHARSET_IN_CONTENT = re.compile(
    rb"""charset[\t\n\f\r ]*+=[\t\n\f\r ]*+(?:"([^"]*+)"|'([^']*+)'|(?!["'])([^\t\n\f\r ;]*+))?"""
)
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]{0,200}?encoding\s*+=\s*+["']([^\s"'>]{1,40})["']""")

# Markup that could be read as ASCII is not UTF-16, whatever it says.
_MEANT = {"utf-16le": "utf-8", "utf-16be": "utf-8", "x-user-defined": "windows-1252"}


def encoding_named(label: str) -> str | None:
    """The standard's name for a label."""
    encoding = webencodings.lookup(label) if label.isascii() else None
    return encoding.name if encoding else None


def declared_in_html(body: bytes) -> str | None:
    if (usual := _USUAL_START.match(body)) and (name := _meant_by(usual[1])):
        return name
    head = body[:PRESCAN_BYTES]
    last_mention = head.lower().rfind(b"charset")
    position = 0
    while position < last_mention and (opening := _OPENING.search(head, position)):
        position = opening.end()
        if opening["meta"] or opening["tag"]:
            attributes, position = _attributes_at(head, position)
            if opening["meta"] and position and (name := _declared_by(attributes)):
                return name
        else:
            position = head.find(b"-->" if opening["comment"] else b">", position) + 1
        if not position:
            break
    return declared_in_xml(head)


def declared_in_xml(body: bytes) -> str | None:
    if body.startswith(b"<\0?\0x\0"):
        return "utf-16le"
    if body.startswith(b"\0<\0?\0x"):
        return "utf-16be"
    declaration = _XML_DECLARATION.match(body)
    return _meant_by(declaration[1]) if declaration else None


def _attributes_at(head: bytes, position: int) -> tuple[dict[bytes, bytes], int]:
    """A tag's attributes, and the position after the tag: 0 if it never ends."""
    attributes: dict[bytes, bytes] = {}
    while found := _ATTRIBUTES.match(head, position):
        attributes.setdefault(found[1].lower(), (found[2] or found[3] or found[4] or b"").lower())
        position = found.end()
    end = _TAG_END.match(head, position)
    return attributes, end.end() if end else 0


def _declared_by(meta: dict[bytes, bytes]) -> str | None:
    if b"charset" in meta:
        return _meant_by(meta[b"charset"])
    if meta.get(b"http-equiv") != b"content-type":
        return None
    found = _CHARSET_IN_CONTENT.search(meta.get(b"content", b""))
    return _meant_by(found[1] or found[2] or found[3] or b"") if found else None


def _meant_by(label: bytes) -> str | None:
    name = encoding_named(label.decode("latin-1"))
    return name and _MEANT.get(name, name)
