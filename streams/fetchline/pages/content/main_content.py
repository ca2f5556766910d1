"""Finds a page's main content, in a tree from which the boilerplate has been removed."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.messages.request import Extract
from fetchline.pages.content.boilerplate import drop_boilerplate
from fetchline.pages.document import Document, descendants, link_chars, normalize_name, remove, text_of
from fetchline.pages.task import PageRejection
from fetchline.pages.words import weighted_length

MAIN_SHARE = 0.8
"""The main content is the deepest element with this share of the page's prose."""
PROSE_CHARS = 50
"""A text of at least this length counts in full as prose. A shorter one counts for a quarter."""

_CLUTTER_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!tag-)(?<!category-)(?:share|sharing|sharedaddy|social|related|relatedposts"
    r"|recommended|recommendations?|newsletter|subscribe|promo|ads?|advert|advertisement|sponsored|outbrain|taboola"
    r"|pagination|pager|skip|sr-only|visually-?hidden|screen-reader-text|respond|author-(?:bio|box)|editsection)(?![a-z])"
)
_CONTROLS = ["button", "input", "select", "textarea", "iframe", "object", "embed", "canvas"]
_CONTAINERS = {
    "div",
    "section",
    "main",
    "article",
    "form",
    "center",
    "table",
    "tbody",
    "tr",
    "td",
    "noscript",
    "span",
    "font",
}


def main_content(document: Document, extract: Extract) -> list[LexborNode] | PageRejection:
    """The main content's element, preceded by the page's heading if that is outside it. Modifies the tree."""
    drop_boilerplate(document.body)
    body = document.body
    for button in body.css("h2 button, h3 button, h4 button"):
        button.unwrap()
    body.strip_tags(_CONTROLS)
    _drop_clutter(body)
    heading = _main_heading(document)
    root = _prose_container(body)
    if root.mem_id != body.mem_id:
        _drop_link_lists(root)
    return [root] if heading is None or root.css_first("h1") else [heading, root]


def _drop_clutter(body: LexborNode) -> None:
    """Removes share buttons, adverts, comments and the like, as their class or id names them."""
    total = len(text_of(body))
    named = body.css(":is(div, section, ul, ol, p, span, a, form):is([class], [id]):not(pre *, code *)")
    for node in named:
        share = _max_clutter_share(f"{node.attrs.get('class') or ''} {node.id or ''}"[:300])
        if share and node.css_first("h1") is None:
            chars = len(text_of(node))
            # Comments are dropped only if enough text remains, because on a forum they are the content.
            if chars < total * share and (share < 0.5 or total - chars > 500):
                node.decompose(recursive=False)
    remove([node for node in body.css("a.headerlink, a.anchor, a.hash-link") if len(node.text().strip()) < 2])


@lru_cache(maxsize=8192)
def _max_clutter_share(name: str) -> float:
    """The largest share of a page's text that an element with this class or id may have and be dropped."""
    name = normalize_name(name)
    if re.search(r"(?:^| )(?:comments(?:-area|-section)?|comment-?list|disqus_thread)(?: |$)", name):
        return 0.95
    return 0.3 if _CLUTTER_NAME.search(name) else 0


def _main_heading(document: Document) -> LexborNode | None:
    headings = [node for node in document.body.css("h1")[:10] if text_of(node)]
    in_title = [node for node in headings if text_of(node) in (document.title or "")]
    return max(in_title or headings, key=lambda node: len(text_of(node)), default=None)


def _prose_container(body: LexborNode) -> LexborNode:
    """The deepest container that holds `MAIN_SHARE` of the page's prose and loses no other content."""
    prose: dict[int, int] = {}
    nodes = list(body.traverse(include_text=True, skip_empty=True))
    # Children come before their parents, so one pass sums the tree.
    for node in reversed(nodes):
        if node.is_text_node:
            chars = weighted_length((node.text_content or "").strip())
            own = chars if chars >= PROSE_CHARS else chars // 4
        else:
            own = 0 if node.tag == "a" else prose.get(node.mem_id, 0)
            prose[node.mem_id] = own
        if own and (parent := node.parent):
            prose[parent.mem_id] = prose.get(parent.mem_id, 0) + own
    enough = max(prose.get(body.mem_id, 0) * MAIN_SHARE, 300)
    root = node = body
    while not _has_content_children(node):
        child = next((child for child in node.iter() if prose.get(child.mem_id, 0) >= enough), None)
        if child is None or not (child.tag in _CONTAINERS or "-" in (child.tag or "")):
            break
        if _would_lose_content(node, child):
            break
        node = child
        if node.tag not in ("table", "tbody", "tr"):
            root = node
    return root


def _has_content_children(node: LexborNode) -> bool:
    """Whether the node's children are headings or paragraphs, so that choosing one would lose the others."""
    return any(
        child.tag in ("h1", "h2", "h3", "pre", "dl")
        or (child.tag == "p" and len(child.text()) >= PROSE_CHARS)
        for child in node.iter()
    )


def _would_lose_content(node: LexborNode, child: LexborNode) -> bool:
    """Whether choosing `child` would lose code, tables, lists or short sections, which have little prose."""
    if len(node.css("pre, th")) > len(child.css("pre, th")) and node.tag != "body":
        return True
    is_chapter = node.tag in ("article", "main") and child.tag == "section"
    if is_chapter and len(node.css("h2, h3")) > len(child.css("h2, h3")):
        return True
    if node.tag == "body" or child.css_first("h1") or not node.css_first("h1"):
        return False
    return _count_data_items(node) - _count_data_items(child) >= 5


def _count_data_items(node: LexborNode) -> int:
    """The number of list items, table rows and definitions that hold text and no link."""
    return sum(
        item.css_first("a") is None and len(item.text().strip()) > 3 for item in node.css("li, tr, dd")
    )


def _drop_link_lists(root: LexborNode) -> None:
    """Removes boxes that are mostly links. A plain list of links stays, because authors write those."""
    total = len(text_of(root))
    for node in descendants(root, "div, section"):
        if len(node.css("a[href]")) >= 3 and node.css_first("h1, pre, table, p + ul") is None:
            chars = len(text_of(node))
            if chars * 3 < total and link_chars(node) > chars * 0.8:
                node.decompose(recursive=False)
