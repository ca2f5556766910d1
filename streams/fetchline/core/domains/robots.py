"""robots.txt (RFC 9309): the rules that apply to us, and what they say about a URL."""

import codecs
import re
from collections import OrderedDict
from functools import lru_cache
from urllib.parse import quote, unquote

from protego import Protego

from fetchline.settings import Policy

MAX_ROBOTS_BYTES = 500 * 1024
MAX_CRAWL_DELAY_S = 86_400.0
# Matching runs on the worker's loop. A URL that would cost more than these allow is refused.
MAX_MATCH_STEPS = 20_000_000
"""The limit on the number of wildcards times the length of the URL."""
MAX_PARSED_RULES = 1000
"""Of a longer file, only the rules that can match the URL are parsed."""

CACHE_BYTES = 24 * 1024 * 1024
# Roughly how much memory Protego's objects take.
_BYTES_PER_FILE = 1500
_BYTES_PER_RULE = 450
_BYTES_PER_WILDCARD = 80

_EVERYONE = "User-agent: *\n"
_LINE_END = re.compile(rb"[\r\n]+")
# This accepts the misspellings and the missing colon that the large crawlers accept.
_LINE = re.compile(
    rb"(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?ow|diasllow|disallaw)"
    rb"|(?P<delay>crawl[- ]delay))(?=\s*:|\s)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"[a-z_-][a-z0-9_-]*")
_COMPATIBLE = re.compile(r"compatible; *([a-z0-9_-]+)")
_DELAY = re.compile(rb"[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}")
_SERIALISED_DELAY = re.compile(r"\nCrawl-delay: ([0-9]+(?:\.[0-9]+)?)")
_PRINTABLE = bytes(byte for byte in range(0x20, 0x7F) if byte not in b'"\\')


def agent_of(policy: Policy) -> str:
    """The name that the policy's rules are chosen for. A secret User-Agent goes by its variable's name."""
    for name, variable in policy.headers_env.items():
        if name.lower() == "user-agent":
            return f"${variable}"
    user_agent = policy.user_agent
    for name, value in policy.headers.items():
        if name.lower() == "user-agent":
            user_agent = value
    return product_token(user_agent)


@lru_cache(maxsize=256)
def product_token(user_agent: str) -> str:
    """The name to look for in robots.txt: `acmebot` for "Mozilla/5.0 (compatible; AcmeBot/2.1)"."""
    user_agent = user_agent.lower()
    if named := _COMPATIBLE.search(user_agent):
        return named[1]
    token = _TOKEN.search(user_agent)
    return token[0] if token else "fetchline"


def rules_for(body: bytes, user_agent: str) -> str:
    """Extracts the groups that name our product, or else those for `*`, as one group in plain ASCII."""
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
    return _serialise(groups.get(token, groups.get("*", [])))


def allows(rules: str, url: str) -> bool:
    """Whether rules from `rules_for` allow the URL. A URL that would be too costly to match is refused."""
    if not rules:
        return True
    path = "/" + url.partition("#")[0].split("/", 3)[3]
    if rules.count("*") * len(path) > MAX_MATCH_STEPS:
        return False
    if rules.count("\n") <= MAX_PARSED_RULES:
        parsed = _parsed(rules)
    elif len(relevant := _relevant(rules, path)) <= MAX_PARSED_RULES:
        parsed = Protego.parse(_EVERYONE + "\n".join(relevant))
    else:
        return False
    # The authority is replaced, because Protego's URL parser refuses some that browsers take.
    return parsed.can_fetch(f"http://site{path}", "*")


def crawl_delay(rules: str) -> float | None:
    """The rules' Crawl-delay in seconds, if they have one. It is finite, and not negative."""
    found = _SERIALISED_DELAY.search(rules)
    return min(float(found[1]), MAX_CRAWL_DELAY_S) if found else None


def _relevant(rules: str, path: str) -> list[str]:
    """The lines whose literal parts are all in the path: every rule that matches, and few others."""
    path = unquote(path, "latin-1")
    relevant = []
    for line in rules.split("\n"):
        parts = line.partition(":")[2].strip().removesuffix("$").split("*")
        if "%" in line:
            parts = [unquote(part, "latin-1") for part in parts]
        if path.startswith(parts[0]) and all(part in path for part in parts):
            relevant.append(line)
    return relevant


def _lines(body: bytes) -> list[bytes]:
    cut = len(body) > MAX_ROBOTS_BYTES
    body = body[:MAX_ROBOTS_BYTES]
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = body.decode("utf-16", "replace").encode()
    lines = _LINE_END.split(body.removeprefix(codecs.BOM_UTF8))
    # A truncated last line is dropped, because it could turn "Allow: /public" into "Allow: /".
    return lines[:-1] if cut else lines


def _serialise(group: list[tuple[str, bytes]]) -> str:
    """Writes a group as robots.txt text that fits MAX_ROBOTS_BYTES as JSON. The longest delay wins."""
    delays = [
        float(found[0]) for field, value in group if field == "delay" and (found := _DELAY.match(value))
    ]
    lines = [f"Crawl-delay: {min(max(delays), MAX_CRAWL_DELAY_S):.3f}\n"] if delays else []
    room = MAX_ROBOTS_BYTES - 100
    for field, value in dict.fromkeys(group):
        if field != "delay" and value:
            line = f"{field}:{quote(value, _PRINTABLE)}\n"
            if len(line) < room:
                room -= len(line) + 1
                lines.append(line)
    return _EVERYONE + "".join(lines) if lines else ""


class _ParsedRulesCache:
    """An LRU cache of parsed rules, limited by their memory."""

    def __init__(self) -> None:
        self.entries: OrderedDict[str, Protego] = OrderedDict()
        self.bytes = 0

    def __call__(self, rules: str) -> Protego:
        entry = self.entries.get(rules)
        if entry is not None:
            self.entries.move_to_end(rules)
            return entry
        entry = self.entries[rules] = Protego.parse(rules)
        self.bytes += _memory_bytes(rules)
        while self.bytes > CACHE_BYTES and len(self.entries) > 1:
            self.bytes -= _memory_bytes(self.entries.popitem(last=False)[0])
        return entry


def _memory_bytes(rules: str) -> int:
    once = 2 * len(rules) + _BYTES_PER_RULE * rules.count("\n") + _BYTES_PER_WILDCARD * rules.count("*")
    # Protego keeps a pattern with a "$" in two readings.
    return _BYTES_PER_FILE + len(rules) + once * (2 if "$" in rules else 1)


_parsed = _ParsedRulesCache()
