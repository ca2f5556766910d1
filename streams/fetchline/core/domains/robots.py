"""robots.txt (RFC 9309): finds the group that applies to us, and keeps it in a compact form."""

import codecs
import re
from functools import lru_cache
from itertools import islice

from fetchline.core.domains.robots_rules import normal_patterns
from fetchline.messages.identity import web_url
from fetchline.settings import Policy

MAX_ROBOTS_BYTES = 500 * 1024
_MAX_STORED_DELAY_S = 86_400.0
MAX_SITEMAP_LINES = 200

_EVERYONE = "User-agent: *\n"
_LINE_END = re.compile(rb"[\r\n]+")
# This accepts the misspellings and the missing colon that the large crawlers accept.
_LINE = re.compile(
    rb"(?:(?P<agent>user[- ]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?ow|diasllow|disallaw)"
    rb"|(?P<delay>crawl[- ]delay))(?=\s*:|\s)",
    re.IGNORECASE,
)
_SITEMAP = re.compile(rb"\s*site-?map\s*:\s*([^\s#]+)", re.IGNORECASE)
_MAX_SITEMAP_URL_CHARS = 1000
_TOKEN = re.compile(r"[a-z_-][a-z0-9_-]*")
_COMPATIBLE = re.compile(r"compatible; *([a-z0-9_-]+)")
_DELAY = re.compile(rb"[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}")
_SERIALISED_DELAY = re.compile(r"Crawl-delay: ([0-9]+(?:\.[0-9]+)?)")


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
    """Extracts the groups that name our product, or else those for `*`, as one group in normal form."""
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
            # Only a rule ends a group's list of agents. Other lines must not (section 2.2.4).
            in_rules |= field.lastgroup != "delay"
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


def sitemaps_in(body: bytes, url: str) -> tuple[str, ...]:
    """The sitemaps that the robots.txt at this URL names. They belong to no group."""
    values = (found[1].decode(errors="replace") for line in _lines(body) if (found := _SITEMAP.match(line)))
    urls = (web_url(value, url) for value in islice(values, MAX_SITEMAP_LINES))
    return tuple(dict.fromkeys(url for url in urls if url and len(url) <= _MAX_SITEMAP_URL_CHARS))


def crawl_delay(rules: str) -> float | None:
    """The rules' Crawl-delay in seconds, if they have one. It is finite, and not negative."""
    found = _SERIALISED_DELAY.match(rules, len(_EVERYONE))
    return min(float(found[1]), _MAX_STORED_DELAY_S) if found else None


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
    lines = [f"Crawl-delay: {min(max(delays), _MAX_STORED_DELAY_S):.3f}\n"] if delays else []
    room = MAX_ROBOTS_BYTES - 100
    rules = (
        f"{field}:{pattern}\n"
        for field, value in dict.fromkeys(group)
        if field != "delay" and value
        for pattern in normal_patterns(value, allow=field == "allow")
    )
    for line in dict.fromkeys(rules):
        if len(line) < room:
            room -= len(line) + 1
            lines.append(line)
    return _EVERYONE + "".join(lines) if lines else ""
