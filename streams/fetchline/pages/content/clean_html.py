"""Serialises a page's main content as plain, safe HTML."""

import re
from html import escape

from selectolax.lexbor import LexborNode

from fetchline.pages.content.text import BLOCKS
from fetchline.pages.identity import web_url

MAX_DEPTH = 40
"""Deeper elements are reduced to their text, which bounds the recursion of the Markdown converter."""

_KEPT_TAGS = frozenset({
    "a", "b", "blockquote", "br", "caption", "code", "dd", "del", "dl", "dt", "em", "figcaption", "figure",
    "h1", "h2", "h3", "h4", "h5", "h6", "hr", "i", "img", "kbd", "li", "ol", "p", "pre", "s", "strong",
    "sub", "sup", "table", "tbody", "td", "tfoot", "th", "thead", "tr", "ul",
})  # fmt: skip
_VOID_TAGS = frozenset({"br", "hr", "img"})
_TABLE_PARTS = frozenset({"table", "tbody", "thead", "tfoot", "tr", "td", "th", "caption"})
_NUMERIC_ATTRIBUTES = {"td": ("colspan", "rowspan"), "th": ("colspan", "rowspan"), "ol": ("start",)}
_LANGUAGE = re.compile(r"(?:^|\s)(?:language|lang|highlight(?:-source)?)-([\w+#]{1,20})(?:\s|$)", re.ASCII)
_SPACE = re.compile(r"[ \t\r\n\f]+")


def clean_html(nodes: list[LexborNode], base_url: str | None) -> str:
    """The nodes as HTML with absolute links, and without scripts, styles, classes or event handlers."""
    return "\n".join(filter(None, (_serialize(root, base_url) for root in nodes)))


def _serialize(root: LexborNode, base_url: str | None) -> str:
    out: list[str] = []
    # An entry is either (node, depth, whether it is in a data table) or (tag to close, its start in `out`).
    pending: list[tuple[LexborNode, int, bool] | tuple[str, int]] = [(root, 0, False)]
    while pending:
        item = pending.pop()
        if len(item) == 2:
            _close_element(out, *item)
            continue
        node, depth, in_data_table = item
        if node.is_text_node:
            text = _SPACE.sub(" ", node.text_content or "")
            if text != " " or (out and not out[-1].endswith((" ", "<div>", "</div>"))):
                out.append(escape(text, quote=False))
            continue
        if node.tag == "table":
            in_data_table = node.css_first("td table, h1, h2, td > p + p + p") is None
        tag = _tag_for(node, in_data_table) if depth < MAX_DEPTH else None
        if tag == "pre":
            out.append(_code_block(node))
            continue
        attributes = _attributes(node, tag, base_url) if tag else None
        if tag and attributes is not None:
            if tag not in _VOID_TAGS:
                pending.append((tag, len(out)))
            out.append(f"<{tag}{attributes}>")
            depth += 1
        elif node.tag in BLOCKS and depth >= MAX_DEPTH:
            out.append(" ")
        pending += [(child, depth, in_data_table) for child in node.iter(include_text=True)][::-1]
    return "".join(out).strip()


def _close_element(out: list[str], tag: str, start: int) -> None:
    """Writes an end tag, or removes the element if it is empty and is not a table cell."""
    if tag not in ("td", "th") and len(out) - start <= 3 and not "".join(out[start + 1 :]).strip():
        out[start:] = [" "] if len(out) - start > 1 else []
    else:
        out.append(f"</{tag}>")


def _tag_for(node: LexborNode, in_data_table: bool) -> str | None:
    """The tag to write for a node, or None to write only its children. A layout table becomes <div>s."""
    tag = node.tag
    if tag in _TABLE_PARTS and not in_data_table:
        return "div" if tag in ("td", "th", "caption") else None
    if tag in _KEPT_TAGS:
        return tag
    # A block that holds only other blocks needs no tag of its own.
    is_block = tag in BLOCKS and any(
        child.tag not in BLOCKS and child.tag != "pre"
        for child in node.iter(include_text=True, skip_empty=True)
    )
    return "div" if is_block else None


def _attributes(node: LexborNode, tag: str, base_url: str | None) -> str | None:
    """The attributes to keep, as markup. None for a link or an image without a usable URL."""
    if tag == "a":
        href = (node.attrs.get("href") or "").strip()
        url = href if href.startswith(("mailto:", "tel:")) else _absolute(href, base_url)
        return f' href="{escape(url)}"' if url else None
    if tag == "img":
        sources = (
            node.attrs.get(name) or "" for name in ("data-src", "data-lazy-src", "data-original", "src")
        )
        url = next(filter(None, (_absolute(source.strip(), base_url) for source in sources)), None)
        alt = _SPACE.sub(" ", node.attrs.get("alt") or "")
        return f' src="{escape(url)}" alt="{escape(alt)}"' if url else None
    numbers = ((name, node.attrs.get(name) or "") for name in _NUMERIC_ATTRIBUTES.get(tag, ()))
    return "".join(f' {name}="{value}"' for name, value in numbers if re.fullmatch("[0-9]{1,2}", value))


def _absolute(reference: str, base_url: str | None) -> str | None:
    return web_url(reference, base_url) if reference else None


def _code_block(pre: LexborNode) -> str:
    for line_break in pre.css("br"):
        line_break.replace_with("\n")
    candidates = (pre.css_first("code"), pre, pre.parent, pre.parent and pre.parent.parent)
    language = _LANGUAGE.search(
        " ".join(node.attrs.get("class") or "" for node in candidates if node and node.is_element_node)
    )
    class_attribute = f' class="language-{language[1]}"' if language else ""
    return f"<pre><code{class_attribute}>{escape(pre.text(), quote=False)}</code></pre>"
