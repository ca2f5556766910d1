"""robots.txt (RFC 9309): the rules that apply to us, and what they say about a URL."""

import codecs
import re
from collections import OrderedDict
from urllib.parse import quote

from protego import Protego

MAX_ROBOTS_BYTES = 500 * 1024
MAX_CRAWL_DELAY_S = 86_400.0
MAX_MATCH_STEPS = 20_000_000
"""Wildcards times the URL's length: what matching may cost at worst. Beyond it the answer is no."""

CACHE_BYTES = 24 * 1024 * 1024
# What Protego's objects weigh, roughly.
_BYTES_PER_FILE = 1500
_BYTES_PER_RULE = 450

_EVERYONE = "User-agent: *\n"
_LINE_END = re.compile(rb"[\r\n]+")
# With the misspellings that the large crawlers forgive, and their optional colon.
_LINE = re.compile(
    rb"(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?ow|diasllow|disallaw)"
    rb"|(?P<delay>crawl[- ]delay))(?=\s*:|\s)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"[a-z_-][a-z0-9_-]*")
_COMPATIBLE = re.compile(r"compatible; *([a-z0-9_-]+)")
_DELAY = re.compile(rb"[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}")
_PRINTABLE = bytes(byte for byte in range(0x20, 0x7F) if byte not in b'"\\')


def product_token(user_agent: str) -> str:
    """`acmebot`, for "AcmeBot/2.1" and for "Mozilla/5.0 (compatible; AcmeBot/2.1)"."""
    user_agent = user_agent.lower()
    if named := _COMPATIBLE.search(user_agent):
        return named[1]
    token = _TOKEN.search(user_agent)
    return token[0] if token else "fetchline"


def rules_for(body: bytes, user_agent: str) -> str:
    """The groups that name our product, else those for `*`, as one group in plain ASCII."""
    token = product_token(user_agent)
    groups: dict[str, list[tuple[str, bytes]]] = {}
    agents: set[str] = set()
    in_rules = False
    for line in _lines(body):
        line = line.partition(b"#")[0].strip()
        field = _LINE.match(line)
        if field is None or field.lastgroup is None:
            continue
        value = line[field.end() :].lstrip().removeprefix(b":").lstrip()
        if field.lastgroup != "agent":
            in_rules = True
            for agent in agents:
                groups[agent].append((field.lastgroup, value))
            continue
        if in_rules:
            agents, in_rules = set(), False
        name = value.decode("latin-1").lower()
        named = _TOKEN.match(name.lstrip("*"))
        agent = "*" if name.split()[:1] == ["*"] else named[0] if named else ""
        if agent in ("*", token):
            agents.add(agent)
            groups.setdefault(agent, [])
    return _written(groups.get(token, groups.get("*", [])))


def allows(rules: str, url: str) -> bool:
    if not rules:
        return True
    parsed, wildcard_rules = _parsed(rules)
    # The authority is replaced, because Protego's URL parser refuses some that browsers take.
    path = url.partition("#")[0].split("/", 3)[3]
    if wildcard_rules * len(path) > MAX_MATCH_STEPS:
        return False
    return parsed.can_fetch(f"http://site/{path}", "*")


def crawl_delay(rules: str) -> float | None:
    """The seconds to leave between requests: finite, and not negative."""
    delay_s = _parsed(rules)[0].crawl_delay("*") if rules else None
    return None if delay_s is None else min(delay_s, MAX_CRAWL_DELAY_S)


def _lines(body: bytes) -> list[bytes]:
    cut = len(body) > MAX_ROBOTS_BYTES
    body = body[:MAX_ROBOTS_BYTES]
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = body.decode("utf-16", "replace").encode()
    lines = _LINE_END.split(body.removeprefix(codecs.BOM_UTF8))
    # Half a rule is another rule: "Allow: /" for "Allow: /public".
    return lines[:-1] if cut else lines


def _written(group: list[tuple[str, bytes]]) -> str:
    """Within MAX_ROBOTS_BYTES as JSON, where a line's end takes two bytes. The longest delay stands."""
    delays = [
        float(found[0]) for field, value in group if field == "delay" and (found := _DELAY.match(value))
    ]
    lines = [f"Crawl-delay: {min(max(delays), MAX_CRAWL_DELAY_S)}\n"] if delays else []
    room = MAX_ROBOTS_BYTES - 100
    for field, value in dict.fromkeys(group):
        if field != "delay" and value:
            line = f"{field}:{quote(value, _PRINTABLE)}\n"
            if len(line) < room:
                room -= len(line) + 1
                lines.append(line)
    return _EVERYONE + "".join(lines) if lines else ""


class _Cache:
    """Parsed rules, the least recently used first. It changes no answer, only what one costs."""

    def __init__(self) -> None:
        self.entries: OrderedDict[str, tuple[Protego, int]] = OrderedDict()
        self.bytes = 0

    def __call__(self, rules: str) -> tuple[Protego, int]:
        entry = self.entries.get(rules)
        if entry is not None:
            self.entries.move_to_end(rules)
            return entry
        entry = self.entries[rules] = (Protego.parse(rules), sum("*" in line for line in rules.split("\n")))
        self.bytes += _weight(rules)
        while self.bytes > CACHE_BYTES and len(self.entries) > 1:
            self.bytes -= _weight(self.entries.popitem(last=False)[0])
        return entry


def _weight(rules: str) -> int:
    return _BYTES_PER_FILE + 3 * len(rules) + _BYTES_PER_RULE * (rules.count("\n") + rules.count("$"))


_parsed = _Cache()
