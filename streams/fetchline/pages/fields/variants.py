"""Compares the URL that was asked for with the URLs and ids that a page gives its products and variants."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from fetchline.messages.identity import MAX_URL_CHARS, canonical_url, web_url
from fetchline.pages.fields.offers import Offer

_VARIANT_PARAMETER = re.compile(r"(?:variant|variation|sku)(?:_?id)?|attribute_.+|id_product_attribute")
_ID_PARAMETER = re.compile(r"(?:products?|prod|item|goods|article)[_-]?(?:id|no|code)|pid|sku|skuid")
# Six digits are more than a year, a size or most model numbers have.
_CODE = r"p?(\d{6,20})|(?<=/)p?(\d{5})|((?=[A-Z]{0,19}\d)(?=\d{0,19}[A-Z])[A-Z0-9]{9,20})"
# A number in the middle of a path may be a category's, unless the segment before it says otherwise.
_ID_IN_PATH = re.compile(
    rf"(?<![A-Za-z0-9])(?:{_CODE})(?:\.[a-z]{{3,4}})?/?$|/(?:d?p|products?|item)/(?:{_CODE})(?=[/_-])"
)


class PageAddress:
    """Where a page is. The requested URL counts too, because a redirect may drop the name of the variant."""

    def __init__(self, final_url: str | None, requested_url: str | None, declared_url: str | None) -> None:
        self.url = web_url(final_url or requested_url)
        self._declared = web_url(declared_url, self.url)
        self.host = urlsplit(self.url or "").hostname or ""
        urls = [url for url in (web_url(requested_url), self.url) if url]
        self._paths = {_path(url) for url in urls}
        self._parameters = {name: value for url in urls for name, value in _parameters(url).items()}
        # A short value such as "1" is more often a quantity or a page's number than a variant's.
        self._values = {
            value
            for name, value in self._parameters.items()
            if len(value) > 2 or "size" in name or _VARIANT_PARAMETER.fullmatch(name)
        }
        segments = {segment for path in self._paths for segment in path.split("/")}
        codes = {word for each in segments for word in re.split("[_.-]", each) if not word.isalpha()}
        self._path_parts = {part for part in segments | codes if len(part) > 3}

    @property
    def variant(self) -> str | None:
        """The parameter that names a variant, such as `variant=22`, if it has one of the usual names."""
        named = (
            f"{name}={value}"
            for name, value in self._parameters.items()
            if _VARIANT_PARAMETER.fullmatch(name)
        )
        return next(named, None)

    def is_this_page(self, href: str | None) -> bool | None:
        """Whether a link leads to this page or to one of its variants. None if either URL is unknown."""
        url = self._resolve(href)
        if url is None or self.url is None:
            return None
        paths = self._paths | ({_path(self._declared)} if self._declared else set())
        ids = (
            (name, value)
            for name, value in _parameters(url).items()
            if name == "id" or _ID_PARAMETER.fullmatch(name)
        )
        return _path(url) in paths and all(self._parameters.get(name, value) == value for name, value in ids)

    def named_offers(self, offers: list[Offer]) -> list[Offer] | None:
        """The offers for the variant that the URL names, which may be none. None if it names no variant."""
        urls = [self._resolve(offer.url) for offer in offers]
        queries = _without_common([_parameters(url) if url else {} for url in urls])
        # An offer's path says something only if every offer has one.
        paths = [_path(url) if url else None for url in urls] if all(urls) else [None] * len(urls)
        scores = [self._score(*each) for each in zip(offers, paths, queries, strict=True)]
        best, worst = max(scores), min(scores)
        if best < 0:
            return []
        indexes = [index for index, score in enumerate(scores) if score == best]
        named = [offers[index] for index in indexes]
        if self.variant:
            value = self.variant.partition("=")[2]
            if any(value in offers[index].keys or value in queries[index].values() for index in indexes):
                return named
            if worst < 0:
                return []
        return named if best > max(worst, 0) else None

    def has_parameters_of(self, href: str) -> bool:
        """Whether a link has parameters, and the page's URL has them all."""
        url = self._resolve(href)
        query = _parameters(url) if url else {}
        return bool(query) and query.items() <= self._parameters.items()

    def as_id(self) -> str | None:
        """A product id in the URL's query or path, or else the URL itself without tracking parameters."""
        if self.url is None:
            return None
        url = canonical_url(self.url)
        parts = urlsplit(url)
        in_query = [value for name, value in parse_qsl(parts.query) if _ID_PARAMETER.fullmatch(name.lower())]
        in_path = ["".join(groups) for groups in _ID_IN_PATH.findall(parts.path)]
        # Where scripts do the routing, the fragment is all that tells one product from another.
        route = self.url.partition("#")[2]
        return f"{url}#{route}" if route.startswith(("/", "!")) else next(iter(in_query + in_path[::-1]), url)

    def _resolve(self, href: str | None) -> str | None:
        return web_url(href, self.url) if href and len(href) <= MAX_URL_CHARS else None

    def _score(self, offer: Offer, path: str | None, query: dict[str, str]) -> int:
        """How much of the URL an offer matches. It is negative if a parameter has another value."""
        shared = [self._parameters[name] == query[name] for name in query.keys() & self._parameters.keys()]
        if not all(shared):
            return -1
        is_here = path in self._paths
        # The URL of a shop's default variant is often the product's own, with no parameter.
        is_default = is_here and not query
        in_query = len(shared) + len(offer.keys & self._values)
        return 4 * in_query + bool(offer.keys & self._path_parts) + is_here + is_default


def _without_common(queries: list[dict[str, str]]) -> list[dict[str, str]]:
    """Drops the parameters that are the same in every query, unless they are known to name a variant."""
    common = set(queries[0].items()).intersection(*(query.items() for query in queries))
    names = {name for name, _ in common if not _VARIANT_PARAMETER.fullmatch(name)}
    return [{name: value for name, value in query.items() if name not in names} for query in queries]


def _path(url: str) -> str:
    return unquote(urlsplit(url).path).lower().rstrip("/")


def _parameters(url: str) -> dict[str, str]:
    """The URL's parameters other than tracking ones, in lower case. A fragment counts as one more."""
    found = dict(parse_qsl(urlsplit(canonical_url(url)).query.lower()))
    if fragment := url.partition("#")[2].lower():
        found |= dict(parse_qsl(fragment)) or {"#": fragment}
    return found
