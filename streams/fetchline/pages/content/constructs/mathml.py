"""Converts presentation MathML to TeX. It also reads MathJax's HTML and SVG, which mirror the MathML."""

import re
import unicodedata

from selectolax.lexbor import LexborNode

from fetchline.pages.words import collapse_spaces

MAX_DEPTH = 60
"""Deeper elements are reduced to their text."""

_TOKENS = frozenset({"mi", "mn", "mo", "ms", "mtext"})
_UNSEEN = frozenset({"annotation", "annotation-xml", "mphantom", "maligngroup", "surd", "defs"})
_TEMPLATES = {
    "mfrac": r"\frac{{{1}}}{{{2}}}",
    "mroot": r"\sqrt[{2}]{{{1}}}",
    "msub": "{0}_{{{2}}}",
    "msup": "{0}^{{{2}}}",
    "msubsup": "{0}_{{{2}}}^{{{3}}}",
    "munder": r"\underset{{{2}}}{{{1}}}",
    "mover": r"\overset{{{2}}}{{{1}}}",
    "munderover": "{0}_{{{2}}}^{{{3}}}",
}
"""Field 0 is the first child as the base of a script. The children themselves follow."""
_LAYOUTS = frozenset({
    *_TEMPLATES, "math", "mrow", "mstyle", "mpadded", "menclose", "mfenced", "msqrt", "mtable", "mtr", "mtd",
    "mlabeledtr", "mmultiscripts", "texatom", "semantics", "maction", "none", "mspace",
})  # fmt: skip
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "{}%#&_$"}
    | {"\\": r"\backslash ", "−": "-", "\u2061": " ", "\u2062": " ", "\u2063": ",", "\u2064": "+"}
)
_SIMPLE_BASE = re.compile(r"[\d.,]+|\\?\w+|.")
_GLYPH_CLASS = re.compile(r"mjx-c([0-9A-F]{2,5})\b")
_PRESCRIPTS = "\0"


def mathml_to_tex(root: LexborNode) -> str:
    return _row(_convert(root, 0))


def _convert(node: LexborNode, depth: int) -> list[str]:
    """An element's TeX as one item. An element that only wraps others gives an item for each of them."""
    if not node.is_element_node:
        return [text.translate(_ESCAPES)] if (text := (node.text_content or "").strip()) else []
    name = (node.attrs.get("data-mml-node") or node.tag or "").removeprefix("mjx-").rpartition(":")[2].lower()
    if name in _UNSEEN:
        return []
    if name == "mprescripts":
        return [_PRESCRIPTS]
    if name in _TOKENS or depth >= MAX_DEPTH:
        text = (collapse_spaces(node.text(separator=" ")) or _glyphs(node)).translate(_ESCAPES)
        if name in ("mtext", "ms") and text:
            return [rf"\text{{{text}}}"]
        return [rf"\operatorname{{{text}}}" if name == "mi" and len(text) > 1 and text.isalpha() else text]
    children = [tex for child in node.iter(include_text=True) for tex in _convert(child, depth + 1)]
    return [_lay_out(node, name, children)] if name in _LAYOUTS else children


def _lay_out(node: LexborNode, name: str, children: list[str]) -> str:
    # MathJax's HTML has these elements' children in another order than MathML has.
    if node.tag == "mjx-msubsup":
        children[1:] = children[:0:-1]
    elif node.tag == "mjx-munderover":
        children = children[1:] + children[:1]
    elif node.tag in ("mjx-mover", "mjx-mroot"):
        children.reverse()
    if name == "mfrac" and node.attrs.get("linethickness") in ("0", "0px", "0pt", "0em"):
        return "{" + r" \atop ".join(children) + "}"
    if name in _TEMPLATES and children:
        return _TEMPLATES[name].format(_base(children[0]), *children, "", "")
    match name:
        case "msqrt":
            return rf"\sqrt{{{_row([child for child in children if child != '√'])}}}"
        case "mfenced":
            opening, closing = node.attrs.get("open", "(") or "", node.attrs.get("close", ")") or ""
            separator = (node.attrs.get("separators", ",") or " ")[0].translate(_ESCAPES)
            return opening.translate(_ESCAPES) + separator.join(children) + closing.translate(_ESCAPES)
        case "mtable":
            return r"\begin{matrix} " + r" \\ ".join(children) + r" \end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(children)
        case "mmultiscripts" if children:
            split = children.index(_PRESCRIPTS) if _PRESCRIPTS in children else len(children)
            before = _scripts(children[split + 1 :])
            return (before and "{}" + before) + _base(children[0]) + _scripts(children[1:split])
        case "semantics" | "maction":
            return _row(children[:1])
        case "mspace":
            return r"\,"
    return _row(children)


def _base(tex: str) -> str:
    return tex if _SIMPLE_BASE.fullmatch(tex) else f"{{{tex}}}"


def _scripts(pairs: list[str]) -> str:
    return "".join(f"{'_^'[index % 2]}{{{tex}}}" for index, tex in enumerate(pairs) if tex)


def _row(items: list[str]) -> str:
    """Joins items. TeX ignores spaces, so two numbers side by side get an explicit one."""
    parts: list[str] = []
    for item in filter(None, items):
        if parts and parts[-1][-1].isdigit() and item[0].isdigit():
            parts.append(r"\ ")
        parts.append(item)
    return "".join(parts).replace(_PRESCRIPTS, "")


def _glyphs(token: LexborNode) -> str:
    """The characters that MathJax draws in a token, which it names by their code points."""
    points = []
    for glyph in token.css("[data-c], mjx-c"):
        name = f"mjx-c{glyph.attrs.get('data-c')} {glyph.attrs.get('class')}"
        if found := _GLYPH_CLASS.search(name):
            points.append(int(found[1], 16))
    return unicodedata.normalize("NFKC", "".join(char for char in map(chr, points) if char.isprintable()))
