"""Converts clean HTML to Markdown."""

import re

# The converter can escape either nothing or far too much, such as every hyphen and full stop. So we put a
# Unicode noncharacter before each character that needs escaping, and replace it after the conversion.
_MARK = "\ufdd0"
_CODE_OR_TAG = re.compile(r"(<code[ >].*?</code>|<kbd>.*?</kbd>|<[^>]*>)", re.DOTALL)
_WOULD_BE_MARKUP = re.compile(r"&lt;(?! )|&amp;(?=#?\w{1,32};)|(?<=\])\(|`|\*(?! )|(?<! )\*")
_MARKED = re.compile(rf"(?<!\\)(\\*+){_MARK}\\?")


def markdown(cleaned: str) -> str:
    """Converts the output of `clean_html` to Markdown, escaping any text that would read as markup."""
    # The import takes 20 MB of memory, and only helper processes need it.
    from html_to_markdown import ConversionOptions, convert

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
    """Replaces a marker with a backslash, or with two if the page's own backslash would cancel the first."""
    return marked[1] + "\\" * (1 + len(marked[1]) % 2)
