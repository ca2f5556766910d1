"""Converts clean HTML to Markdown."""

import re

# The converter escapes nothing, or every hyphen and full stop. So the characters that would turn text into
# markup get a mark that Unicode keeps for a program's own use, and it becomes a backslash afterwards.
_MARK = "\ufdd0"
_CODE_OR_TAG = re.compile(r"(<code[ >].*?</code>|<kbd>.*?</kbd>|<[^>]*>)", re.DOTALL)
_WOULD_BE_MARKUP = re.compile(r"&lt;(?! )|&amp;(?=#?\w{1,32};)|(?<=\])\(|`|\*(?! )|(?<! )\*")
_MARKED = re.compile(rf"(?<!\\)(\\*+){_MARK}\\?")


def markdown(cleaned: str) -> str:
    from html_to_markdown import ConversionOptions, convert  # 20 MB, which only a helper process needs

    parts = _CODE_OR_TAG.split(cleaned.replace(_MARK, ""))
    parts[::2] = [_WOULD_BE_MARKUP.sub(_MARK + r"\g<0>", text) for text in parts[::2]]
    options = ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        autolinks=False,
        bullets="-",
        sub_symbol="<sub>",
        sup_symbol="<sup>",
    )
    converted = convert("".join(parts), options).content or ""
    return _MARKED.sub(_escape, converted).strip()


def _escape(marked: re.Match[str]) -> str:
    """The page's own backslashes must not cancel ours."""
    return marked[1] + "\\" * (1 + len(marked[1]) % 2)
