"""Reads a page."""

import hashlib

from selectolax.lexbor import LexborHTMLParser

from fetchline.pages.task import Reading, Task


def read_page(task: Task) -> Reading:
    title, text = None, task.utf8.decode()
    if task.kind == "html":
        tree = LexborHTMLParser(task.utf8)
        node = tree.css_first("title")
        title = node.text()[:500] if node else None
        tree.strip_tags(["script", "style"])
        text = tree.text(separator=" ")
    return Reading(
        title=title,
        made={name: [] if name == "links" else text for name in task.formats},
        text_sha256=hashlib.sha256(text.encode()).hexdigest() if task.hash_text else None,
    )
