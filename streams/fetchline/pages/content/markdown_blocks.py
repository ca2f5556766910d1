"""Finds the headings, code blocks, tables and paragraphs of Markdown, in one pass over its lines."""

import re
from collections.abc import Iterator

from msgspec import Struct

MAX_TITLE_CHARS = 200
"""Every chunk repeats the titles above it, so a longer one is shortened."""

_HEADING = re.compile(r" ?(#{1,6})(?:[ \t]++(.*)|$)")
_UNDERLINE = re.compile(r"(?:(=++)|--++)[ \t]*+")
# A fence or a table may stand inside a quote or a list item.
_FENCE = re.compile(r"((?:[ \t>]|[-*+] |\d{1,9}[.)] )*+)(?:(`{3,}+)[^`]*+|(~{3,}+).*+)")
_TABLE_RULE = re.compile(r"(?=.*\|)[ \t>]*+\|?+(?:[ \t]*+:?+-++:?+[ \t]*+(?:\||$))++[ \t]*+")
_LIST_MARKER = re.compile(r"[^ \t>]")
_NOT_A_TITLE = re.compile(r"[ \t>]|[-*+] |\d{1,9}[.)] ")
_CLOSING_HASHES = re.compile(r"(?:^| )#++$")
_LINK = re.compile(r"!?\[((?:\\.|[^\[\]\\])*+)\]\((?:\\.|[^()\\]|\([^()]*+\))*+\)")
_INLINE_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|(`++)(.+?)\2|(\*{1,3}+)(?! )(.+?)(?<![ \\])\4")


class MarkdownBlock(Struct, gc=False):
    """A paragraph, or any other run of lines that has no class of its own."""

    text: str
    gap: str
    """The line breaks between the previous block and this one."""


class MarkdownHeading(MarkdownBlock):
    """A heading, and its title as plain text."""

    level: int
    title: str


class FencedCode(MarkdownBlock):
    """A fenced code block. `opening` and `closing` are the fences, with their line breaks."""

    opening: str
    lines: list[str]
    closing: str


class PipeTable(MarkdownBlock):
    """A pipe table. `header` is its first two lines, with their line breaks."""

    header: str
    lines: list[str]


def read_blocks(markdown: str) -> Iterator[MarkdownBlock]:
    """Yields the blocks in order. Together they hold every line that is not blank."""
    lines = markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    start, gap = 0, "\n"
    while start < len(lines):
        if not lines[start].strip():
            start, gap = start + 1, "\n\n"
            continue
        block, start = _read_block(lines, start, gap)
        yield block
        gap = "\n"


def _read_block(lines: list[str], start: int, gap: str) -> tuple[MarkdownBlock, int]:
    """Returns the block that starts at a line, and the number of the line after it."""
    line = lines[start]
    if heading := _HEADING.match(line):
        return MarkdownHeading(line, gap, len(heading[1]), _plain_title(heading[2] or "")), start + 1
    if fence := _FENCE.fullmatch(line):
        return _read_code(lines, start, gap, fence[1], fence[2] or fence[3])
    if _starts_table(lines, start):
        end = start + 2
        while end < len(lines) and "|" in lines[end] and not _is_heading_or_fence(lines[end]):
            end += 1
        header = f"{line}\n{lines[start + 1]}\n"
        return PipeTable("\n".join(lines[start:end]), gap, header, lines[start + 2 : end]), end
    end = start + 1
    if end < len(lines) and (rule := _UNDERLINE.fullmatch(lines[end])) and not _NOT_A_TITLE.match(line):
        return MarkdownHeading(f"{line}\n{lines[end]}", gap, 1 if rule[1] else 2, _plain_title(line)), end + 1
    while end < len(lines) and lines[end].strip():
        if _is_heading_or_fence(lines[end]) or _starts_table(lines, end):
            break
        end += 1
    return MarkdownBlock("\n".join(lines[start:end]), gap), end


def _read_code(lines: list[str], start: int, gap: str, margin: str, fence: str) -> tuple[FencedCode, int]:
    margin = _LIST_MARKER.sub(" ", margin)
    quotes = margin.count(">")
    end, is_closed = start + 1, False
    # The end of a quote also ends the code in it.
    while end < len(lines) and not is_closed and (not quotes or lines[end].lstrip().startswith(">")):
        line = lines[end]
        if fence in line:
            indent, _, rest = line.partition(fence)
            is_in_margin = len(indent) < len(margin) + 4 and indent.count(">") == quotes
            is_closed = is_in_margin and not indent.strip(" \t>") and not rest.rstrip().strip(fence[0])
        end += 1
    body = lines[start + 1 : end - is_closed]
    return FencedCode("\n".join(lines[start:end]), gap, f"{lines[start]}\n", body, f"\n{margin}{fence}"), end


def _is_heading_or_fence(line: str) -> bool:
    return bool(_HEADING.match(line) or _FENCE.fullmatch(line))


def _starts_table(lines: list[str], start: int) -> bool:
    return "|" in lines[start] and start + 1 < len(lines) and bool(_TABLE_RULE.fullmatch(lines[start + 1]))


def _plain_title(markdown: str) -> str:
    text = _LINK.sub(r"\1", _CLOSING_HASHES.sub("", markdown[: 10 * MAX_TITLE_CHARS].strip()))
    return _without_markup(text[: 2 * MAX_TITLE_CHARS]).strip()[:MAX_TITLE_CHARS]


def _without_markup(text: str) -> str:
    return _INLINE_MARKUP.sub(lambda found: found[1] or found[3] or _without_markup(found[5]), text)
