"""The demo's second part: a small manual is watched and edited, and the pages topic must mirror it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fetchline.demo.sites import DOCS, DemoSites

WATCH_NAME = "docs"

_FIRST_TEXTS = {
    "": "This manual covers the kettle.",
    "install": "Fill it with 1.5 litres.",
    "usage": "Press the lever.",
    "recall": "The first batch is recalled.",
}
_LATER_TEXTS = {
    "": _FIRST_TEXTS[""],
    "install": "Fill it with 1.7 litres.",
    "usage": _FIRST_TEXTS["usage"],
    "descaling": "Boil vinegar in it once a month.",
}


class MirrorChange(NamedTuple):
    """A record of the pages topic: a page's path, and `new`, `changed` or `gone`."""

    path: str
    change: str


class MirrorDemo:
    """Publishes and edits the watched manual, and checks the records that the watch wrote."""

    EDITS = "/install is edited, /descaling is added and /recall is deleted"
    FIRST_CHANGES = tuple(MirrorChange(f"/{path}", "new") for path in _FIRST_TEXTS)
    LATER_CHANGES = (
        MirrorChange("/install", "changed"),
        MirrorChange("/descaling", "new"),
        MirrorChange("/recall", "gone"),
    )

    def __init__(self, demo_sites: DemoSites) -> None:
        self._sites = demo_sites
        demo_sites.manual = _FIRST_TEXTS
        self.url = demo_sites.url(DOCS, "")
        self.watch_fields = {"url": self.url, "crawl": {}, "formats": ["markdown"], "every_s": 1}

    def edit_site(self) -> None:
        self._sites.manual = _LATER_TEXTS

    def faults(self, changes: Sequence[MirrorChange], markdown: Mapping[str, str]) -> Iterator[str]:
        """Yields a sentence for each check that fails. `markdown` is the replayed topic, by path."""
        expected = sorted((*self.FIRST_CHANGES, *self.LATER_CHANGES))
        if sorted(changes) != expected:
            yield f"the watch should have written {_listed(expected)}; it wrote {_listed(sorted(changes))}"
        site = {f"/{path}": text for path, text in self._sites.manual.items()}
        for path in sorted(site.keys() | markdown.keys()):
            if path not in site or site[path] not in markdown.get(path, ""):
                yield f"the mirror of {path} differs from the site"


def _listed(changes: Sequence[MirrorChange]) -> str:
    return ", ".join(f"{path} {change}" for path, change in changes) or "nothing"
