"""Removes what a reader of the page cannot see."""

from fetchline.pages.document import Document


def drop_hidden(document: Document) -> None:
    document.drop_invisible()
