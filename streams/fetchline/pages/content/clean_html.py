"""Writes blocks as plain, safe HTML."""

from html import escape

from fetchline.pages.content.blocks import (
    Block,
    Cell,
    CodeBlock,
    Container,
    DataTable,
    Heading,
    ItemList,
    Paragraph,
    Rule,
    Run,
    group_by_style,
)


def clean_html(blocks: list[Block]) -> str:
    """HTML with a line for each block, and without scripts, styles or event handlers."""
    return "\n".join(map(_block, blocks))


def _block(block: Block) -> str:
    match block:
        case Paragraph(runs):
            return f"<p>{_inline(runs, 0)}</p>"
        case Heading(level, runs):
            return f"<h{level}>{_inline(runs, 0)}</h{level}>"
        case CodeBlock(text, language):
            attribute = f' class="language-{language}"' if language else ""
            return f"<pre><code{attribute}>{escape(text, quote=False)}</code></pre>"
        case Rule():
            return "<hr>"
        case Container(tag, blocks):
            return f"<{tag}>{clean_html(blocks) if tag == 'blockquote' else _contents(blocks)}</{tag}>"
        case ItemList():
            return _list(block)
        case DataTable():
            return _table(block)


def _contents(blocks: list[Block]) -> str:
    """The inside of an element. A lone paragraph needs no tag of its own."""
    if len(blocks) == 1 and isinstance(blocks[0], Paragraph):
        return _inline(blocks[0].runs, 0)
    return clean_html(blocks)


def _list(block: ItemList) -> str:
    if block.numbering is None:
        return "\n".join(("<ul>", *(f"<li>{_contents(item.blocks)}</li>" for item in block.items), "</ul>"))
    expected = block.items[0].number
    start = f' start="{expected}"' if expected != 1 else ""
    numbering = f' type="{block.numbering}"' if block.numbering != "1" else ""
    lines = [f"<ol{start}{numbering}>"]
    for item in block.items:
        value = f' value="{item.number}"' if item.number != expected else ""
        lines.append(f"<li{value}>{_contents(item.blocks)}</li>")
        expected = item.number + 1
    return "\n".join((*lines, "</ol>"))


def _table(table: DataTable) -> str:
    caption = [f"<caption>{_contents(table.caption)}</caption>"] if table.caption else []
    rows = (
        f"<tr>{''.join(_cell(cell, index < table.header_rows) for cell in row)}</tr>"
        for index, row in enumerate(table.rows)
    )
    return "\n".join(("<table>", *caption, *rows, "</table>"))


def _cell(cell: Cell, in_header: bool) -> str:
    tag = "th" if cell.is_header or in_header else "td"
    colspan = f' colspan="{cell.colspan}"' if cell.colspan > 1 else ""
    rowspan = f' rowspan="{cell.rowspan}"' if cell.rowspan > 1 else ""
    return f"<{tag}{colspan}{rowspan}>{_contents(cell.blocks)}</{tag}>"


def _inline(runs: list[Run], depth: int) -> str:
    parts = []
    for style, group in group_by_style(runs, depth):
        if style is None:
            parts += [escape(run.text, quote=False).replace("\n", "<br>") for run in group]
        elif style.tag == "img":
            parts += [f'<img src="{escape(style.url)}" alt="{escape(run.text)}">' for run in group]
        elif style.tag == "math":
            parts.append(_inline(group, depth + 1))
        else:
            href = f' href="{escape(style.url)}"' if style.url else ""
            parts.append(f"<{style.tag}{href}>{_inline(group, depth + 1)}</{style.tag}>")
    return "".join(parts)
