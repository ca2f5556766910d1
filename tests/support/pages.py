"""Pages to judge, and a short way to put one through a Finisher."""

import os
import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from fetchline.core.calls import Call, CallKind, Response
from fetchline.messages.request import Expect, Request
from fetchline.messages.urls import parse_url
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask
from fetchline.settings import settings_from
from fetchline.worker.finisher import Finisher

URL = "https://shop.test/p/1"
ROOT = Path(__file__).parents[2]
SENTENCE = "The river rose slowly through the night, and by morning the lower meadow was a lake. "
# The encodings of the WHATWG Encoding Standard.
ENCODINGS = [
    *("utf-8", "utf-16le", "utf-16be", "ibm866", "koi8-r", "koi8-u", "macintosh", "x-mac-cyrillic"),
    *(f"iso-8859-{n}" for n in (2, 3, 4, 5, 6, 7, 8, "8-i", 10, 13, 14, 15, 16)),
    *(f"windows-{n}" for n in (874, *range(1250, 1259))),
    *("gbk", "gb18030", "big5", "euc-jp", "iso-2022-jp", "shift_jis", "euc-kr"),
    *("replacement", "x-user-defined"),
]


def shared(name):
    folder = ROOT.parent / "shared"
    path = folder / name
    if not path.exists():
        is_expected = os.environ.get("CI") and folder.exists()
        (pytest.fail if is_expected else pytest.skip)(f"the outside data at {path} is absent")
    return path


def page(body, title="Riverside", head=""):
    return f"<!doctype html><html><head><title>{title}</title>{head}</head><body>{body}</body></html>"


def prose(paragraphs):
    return f"<p>{SENTENCE * 3}</p>" * paragraphs


def article(extra="", title="The spring flood", paragraphs=12, head=""):
    return page(f"<article><h1>{title}</h1>{prose(paragraphs)}</article>{extra}", title, head)


MENU = "<div class='main-menu'>" + "<a href='/x'>Department of things</a>" * 80 + "</div>"
FOOTER = f"<footer>{prose(4)}</footer>"
LOGIN_FORM = "<form><label>Name</label><input name=u><input type=password><button>Go</button></form>"
BANNER = "<div id='cookie-notice'>We use cookies to count visits. <button>Accept all</button></div>"
WALL_SCRIPT = '<script src="/_Incapsula_Resource?x=1"></script>'
CAPTCHA = '<form><div class="g-recaptcha"></div><textarea></textarea></form>'
APP = "<script src=/app.js></script>"
_PARTS = {
    "MENU": MENU,
    "FOOTER": FOOTER,
    "LOGIN_FORM": LOGIN_FORM,
    "BANNER": BANNER,
    "APP": APP,
    "SCRIPTS": APP * 8 + f"<script>{'count(1);' * 2000}</script>",
    "PROSE": prose(2),
    "TEASERS": f"<div><a href=/more><img src=t.jpg>More on the flood</a><p>{SENTENCE}</p></div>" * 12,
}


def samples(name):
    """The pages in a file of tests/pages/verdict/samples, each with the name of its group."""
    groups = tomllib.loads(
        (ROOT / "tests" / "pages" / "verdict" / "samples" / f"{name}.toml").read_text("utf-8")
    )
    return [
        pytest.param(
            group, page(re.sub("@([A-Z_]+)@", lambda part: _PARTS[part[1]], body), title), id=f"{group}-{n}"
        )
        for group, entries in groups.items()
        for n, (title, body) in enumerate(entries)
    ]


def read(text, *, kind="html", url=URL, asked=None, expect=None, **task):
    rules = expect and msgspec.convert(expect, Expect)
    return read_page(
        PageTask(
            kind=kind,
            utf8=text.encode(),
            final_url=url,
            requested_url=asked or url,
            request_rules=rules,
            **task,
        )
    )


def verdict(text, **task):
    rejection = read(text, **task).rejection
    return rejection.code.partition(".")[2] if rejection else "accepted"


def call_for(url=URL, *, expect=None, request=None, **call):
    domain = parse_url(url).domain if url else "provider:mine"
    asked = msgspec.convert({"url": url, "expect": expect, **(request or {})}, Request)
    return Call(kind=CallKind.FETCH, request=asked, domain=domain, hop_domain=domain, url=url, **call)


def response_of(body, *, status=200, url=URL, content_type="text/html", headers=None, **response):
    headers = ({"content-type": content_type} if content_type else {}) | (headers or {})
    data = body.encode() if isinstance(body, str) else body
    return Response(url=url, status=status, headers=headers, body=data, **response)


async def finish(folder, response, call=None, *, record_limit=1_000_000, **tables):
    """The result, and the page as a reader of the topic would see it."""
    settings = settings_from(tables | {"store": {"url": str(folder), **tables.get("store", {})}})
    finisher = Finisher(settings, lambda: record_limit)
    try:
        result = await finisher.finish(call or call_for(), response)
    finally:
        await finisher.aclose()
    return result, msgspec.json.decode(msgspec.json.encode(result.page))
