"""Reads a folder of saved pages, and splits it by source into a part for tuning and a part held out.

The folder has gzipped pages and an index.tsv with the columns `file`, `label` and `source_repo`, and may
have `page_type`, `url` and `truth`. A `truth` is a gzipped JSON file with a public data set's own answer.
"""

import csv
import gzip
import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from publicsuffixlist import PublicSuffixList

PARTS = ("tuning", "held-out", "all")
_SUFFIXES = PublicSuffixList()


@dataclass(frozen=True)
class SavedPage:
    path: Path
    label: str
    page_type: str
    url: str | None
    collection: str
    truth_path: Path | None

    @property
    def site(self):
        host = urlsplit(self.url or "").hostname
        return (host and _SUFFIXES.privatesuffix(host)) or self.path.name

    def body(self):
        return gzip.decompress(self.path.read_bytes())

    def truth(self):
        return json.loads(gzip.decompress(self.truth_path.read_bytes())) if self.truth_path else {}


def saved_pages(folder):
    with (folder / "index.tsv").open(encoding="utf-8") as index:
        return [
            SavedPage(
                folder / row["file"],
                row["label"],
                row.get("page_type", ""),
                row.get("url") or None,
                row["source_repo"],
                folder / row["truth"] if row.get("truth") else None,
            )
            for row in csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]


def by_site(pages, part):
    """Holds out a third of the sites. A page type has few collections, so none can be held out whole."""
    return [page for page in pages if _is_in(part, _hash(page.site) % 3 == 0)]


def by_collection(pages, part):
    """Holds out whole collections, with up to a third of the good pages and a third of the bad ones."""
    sizes, totals, taken, held_out = defaultdict(Counter), Counter(), Counter(), set()
    for page in pages:
        kind = page.label if page.label in ("good", "unlabelled") else "bad"
        sizes[page.collection][kind] += 1
        totals[kind] += 1
    for collection in sorted(sizes, key=_hash):
        if all(3 * (taken[kind] + count) <= totals[kind] for kind, count in sizes[collection].items()):
            taken += sizes[collection]
            held_out.add(collection)
    return [page for page in pages if _is_in(part, page.collection in held_out)]


def _is_in(part, is_held_out):
    return part == "all" or is_held_out == (part == "held-out")


def _hash(name):
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
