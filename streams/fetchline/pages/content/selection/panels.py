"""Finds what one click reveals: tabs, accordions and other closed panels."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.pages.content.selection.ancestors import AncestorCounter
from fetchline.pages.document import Document, link_chars, normalize_name, remove, text_of
from fetchline.pages.words import collapse_spaces

MAX_NESTING = 8
"""An element inside more than this many others of its kind is not measured, which keeps time linear."""

_NEVER_A_PANEL = frozenset({"button", "a", "input", "label", "img"})
_MAX_NAME_CHARS = 300
_MAX_LABEL_CHARS = 300
_TARGET_ATTRIBUTES = ("aria-controls", "data-bs-target", "data-target", "href")
_CONTROLS = "[role^=tab], [aria-expanded], [data-toggle], [data-bs-toggle], button"
_CANDIDATES = f"{_CONTROLS}, .tab-pane, label"
_CONTROLS_AND_TARGETS = f":is([id], {_CONTROLS})"
_PANEL_NAME = re.compile(
    r"accordi[oa]n|collaps|spoiler|expand|disclosure|(?:read|show|see)[-_]?more|more[-_]?(?:text|content)"
    r"|(?<![a-z])(?:faqs?|answer|tabs?|tabbed|tab(?:content|panel?|item)|toggle[-_]+(?:content|body))(?![a-z])"
)
_OVERLAY_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!no-)(?:(?:top|main|sub|site|page|mega|global)?(?:nav|menu|footer)|navbar"
    r"|navigation|sidebar|masthead|topbar|breadcrumbs?|modal|popup|offcanvas|drawer|copyright)(?![a-z])"
    r"|cookie|consent|gdpr|onetrust|didomi|usercentrics|(?<![a-z])(?:cmp|cmplz|cky|cc-window)(?![a-z])"
)
_NOT_A_PANEL_NAME = re.compile(
    r"(?<![a-z])(?:modal|popup|popover|tooltip|dropdown|offcanvas|drawer|template|filters?|facets?|search"
    r"|(?:mini)?cart|login|share|error|success|loading|onetrust|cky|cmplz)(?![a-z])"
    r"|(?:cookie|consent)[-_]*(?:bot|banner|bar|notice|law|settings|manager|pref)"
)
_QUOTED_NAME = re.compile(r"""['"#]([\w-]+)['"]""")
_PLACEHOLDER = re.compile(r"\{\{|<%|\$\{")


@dataclass(slots=True)
class Panel:
    """An element that one click shows."""

    node: LexborNode
    label: LexborNode | None = None
    """The tab or the question, if it comes before the panel."""
    is_tab: bool = False


def find_panels(document: Document, hidden: list[LexborNode]) -> list[Panel]:
    """The page's panels. A menu, a dialog or a template is not one, even if it opens in the same way."""
    panels = {node.mem_id: Panel(node) for node in hidden if _is_named_as_panel(node)}
    panels |= {panel.node.mem_id: panel for panel in _controlled_panels(document)}
    labels = [panel.label for panel in panels.values() if panel.label]
    nesting = AncestorCounter.among([panel.node for panel in panels.values()] + labels)
    in_labels = AncestorCounter.among(labels)
    overlays = AncestorCounter(_is_overlay)
    for panel in panels.values():
        # A label is removed when it is moved, so it must not take a panel with it.
        if panel.label and (nesting.count(panel.label) > MAX_NESTING or in_labels.encloses(panel.node)):
            panel.label = None
    return [
        panel
        for panel in panels.values()
        if panel.node.tag not in _NEVER_A_PANEL
        and not overlays.encloses(panel.node)
        and (nesting.count(panel.node) > MAX_NESTING or _holds_content(panel.node))
    ]


def is_named_as_overlay(node: LexborNode) -> bool:
    """Whether the class or id is that of a menu, a dialog or a consent notice."""
    return _OVERLAY_NAME.search(normalize_name(f"{node.attrs.get('class')} {node.id}")) is not None


def _controlled_panels(document: Document) -> list[Panel]:
    """The panels that a tab or a button opens. If one is found twice, the more reliable match is later."""
    found: list[Panel] = []
    by_target: dict[str, tuple[LexborNode, bool]] = {}
    tabs_and_panels: list[tuple[LexborNode, bool]] = []
    radio_labels: dict[int, list[LexborNode]] = defaultdict(list)
    for node in document.select(_CANDIDATES):
        attributes = node.attributes
        role, name = attributes.get("role"), attributes.get("class") or ""
        toggle = attributes.get("data-bs-toggle") or attributes.get("data-toggle")
        is_tab = role == "tab" or toggle in ("tab", "pill")
        if role == "tabpanel" or "tab-pane" in name.split():
            tabs_and_panels.append((node, False))
        elif node.tag == "label" and not is_tab:
            if (bar := node.parent) and "tab" in (bar.attrs.get("class") or ""):
                radio_labels[bar.mem_id].append(node)
        elif is_tab or toggle == "collapse" or _is_disclosure(attributes):
            target = next(filter(None, map(attributes.get, _TARGET_ATTRIBUTES)), "").removeprefix("#")
            by_target.setdefault(target, (node, is_tab))
            if is_tab:
                tabs_and_panels.append((node, True))
            elif node.tag == "button" and (answer := _next_element(node, levels=3)):
                is_closed = "hidden" in answer.attrs and "aria-expanded" in attributes
                if is_closed or _is_named_as_panel(answer) or _has_panel_name(name):
                    found.append(Panel(answer, node))
        elif script := attributes.get("onclick"):
            answer = _next_element(node, levels=3)
            if answer and answer.id in _QUOTED_NAME.findall(script):
                found.append(Panel(answer))
    for labels in radio_labels.values():
        found += _radio_tabs(labels)
    found += _tabs_in_order(tabs_and_panels)
    by_target.pop("", None)
    return _one_panel_per_label(found + _targets(document.body, by_target))


def _is_disclosure(attributes: dict[str, str | None]) -> bool:
    if attributes.get("aria-haspopup") not in (None, "false") or attributes.get("role") == "combobox":
        return False
    return "aria-expanded" in attributes or _has_panel_name(attributes.get("class") or "")


def _targets(body: LexborNode, controls: dict[str, tuple[LexborNode, bool]]) -> list[Panel]:
    """The panels that controls name by id. A control that follows its panel, as "Show less", is no label."""
    if not controls:
        return []
    panels, passed = [], set()
    for node in body.css(_CONTROLS_AND_TARGETS):
        if (name := node.id) in controls:
            control, is_tab = controls.pop(name)
            panels.append(Panel(node, control if control.mem_id in passed else None, is_tab))
        passed.add(node.mem_id)
    return panels


def _one_panel_per_label(panels: list[Panel]) -> list[Panel]:
    """The panels, with each label left only on the last one that claims it."""
    claimed = set()
    for panel in reversed(panels):
        if panel.label and panel.label.mem_id in claimed:
            panel.label = None
        elif panel.label:
            claimed.add(panel.label.mem_id)
    return panels


def _tabs_in_order(tabs_and_panels: list[tuple[LexborNode, bool]]) -> list[Panel]:
    """Pairs each row of tabs with the sibling panels that follow it, if there are as many of each."""
    rows: list[tuple[list[LexborNode], list[Panel]]] = []
    panels_by_parent: dict[int, list[Panel]] = {}
    tabs: list[LexborNode] = []
    for node, is_tab in tabs_and_panels:
        if is_tab:
            tabs.append(node)
            continue
        parent = (node.parent or node).mem_id
        if tabs or parent not in panels_by_parent:
            panels_by_parent[parent] = []
            rows.append((tabs, panels_by_parent[parent]))
            tabs = []
        panels_by_parent[parent].append(Panel(node, is_tab=True))
    for tabs, panels in rows:
        if len(tabs) == len(panels):
            for tab, panel in zip(tabs, panels, strict=True):
                panel.label = tab
    return [panel for _, panels in rows for panel in panels]


def _radio_tabs(labels: list[LexborNode]) -> list[Panel]:
    """Tabs that work without a script: a bar of labels, and then an element with one child for each."""
    holder = _next_element(labels[0].parent or labels[0], levels=1)
    panels = [child for child in holder.iter() if child.is_element_node] if holder else []
    if len(labels) != len(panels) or not all(_is_only_text(label) for label in labels):
        return []
    return [Panel(panel, label, is_tab=True) for panel, label in zip(panels, labels, strict=True)]


def _is_only_text(label: LexborNode) -> bool:
    return all(child.tag not in ("input", "select", "div") for child in label.iter())


def _next_element(node: LexborNode, levels: int) -> LexborNode | None:
    """The element after a node, or after the wrapper that the node ends, up to `levels` in all."""
    for _ in range(levels):
        sibling = node.next
        while sibling is not None and not sibling.is_element_node:
            sibling = sibling.next
        if sibling is not None or node.parent is None:
            return sibling
        node = node.parent
    return None


def _is_named_as_panel(node: LexborNode) -> bool:
    return node.tag == "dd" or _has_panel_name(f"{node.attrs.get('class')} {node.id}")


def _has_panel_name(name: str) -> bool:
    return _name_matches(_PANEL_NAME, name[:_MAX_NAME_CHARS])


def _is_overlay(node: LexborNode) -> bool:
    attributes = node.attributes
    if node.tag in ("nav", "dialog", "footer") or attributes.get("role") in (
        "navigation",
        "menu",
        "dialog",
        "listbox",
    ):
        return True
    # The classes of a page's outer elements describe its state, as "modal-open" does.
    if node.tag in ("html", "body", "main", "article", "section"):
        return False
    return _name_matches(_NOT_A_PANEL_NAME, (attributes.get("class") or "")[:_MAX_NAME_CHARS])


@lru_cache(maxsize=4096)
def _name_matches(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.search(normalize_name(name)) is not None


def _holds_content(panel: LexborNode) -> bool:
    """Whether a panel has something to read, and is not a list of links, a form or an unfilled template."""
    if panel.css_first("pre, math"):
        return True
    text = text_of(panel)
    if not text or (_PLACEHOLDER.search(text) and not panel.css_first("code")):
        return False
    if panel.css_first("textarea, select, input:not([type=hidden])") and not panel.css_first("p, table"):
        return False
    return len(panel.css("a[href]")) < 2 or link_chars(panel) < 0.7 * len(text)


def write_label(document: Document, panel: Panel, label: LexborNode) -> None:
    """Moves a tab's text to its panel, or turns a question's button into an ordinary element."""
    if panel.is_tab:
        text = collapse_spaces(label.text())
        if 0 < len(text) <= _MAX_LABEL_CHARS and not label.css_first("[role=tabpanel], h1, h2, h3, h4, p"):
            paragraph, strong = document.tree.create_node("p"), document.tree.create_node("strong")
            strong.insert_child(text)
            paragraph.insert_child(strong, move=True)
            panel.node.insert_before(paragraph, move=True)
            remove([label])
            return
    if label.tag == "button":
        # A button separates words, and so must what replaces it.
        is_in_line = label.parent and label.parent.tag in ("h1", "h2", "h3", "h4", "h5", "h6", "dt", "p")
        plain = document.tree.create_node("span" if is_in_line else "div")
        plain.insert_child(" ")
        for child in list(label.iter(include_text=True)):
            plain.insert_child(child, move=True)
        plain.insert_child(" ")
        label.insert_before(plain, move=True)
        remove([label])
