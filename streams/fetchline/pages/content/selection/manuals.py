"""Finds the content of a page that a documentation generator made, where the generator marks it."""

import re

from selectolax.lexbor import LexborNode

from fetchline.pages.content.constructs.marks import outermost
from fetchline.pages.document import Document, descendants, remove

_CONTENT = (
    ":is(div, article):is("
    # Sphinx and its common themes.
    ".documentwrapper .body, .rst-content > [role=main], #furo-main-content, article.bd-article, "
    # Material for MkDocs, Docusaurus, VitePress, VuePress, Docsy, Antora and MediaWiki.
    ".md-content__inner, .theme-doc-markdown, main > .vp-doc, .theme-default-content, .td-content, "
    "main > .content > article.doc)"
)
_GENERATOR = re.compile(
    r"sphinx|docutils|mkdocs|docbook|asciidoc|doxygen|texinfo|makeinfo|texi2|javadoc|rustdoc|starlight|pandoc"
    r"|gtk-doc|groff|latex2html|exdoc|pdoc|docfx",
    re.IGNORECASE,
)
_GENERATOR_MARKS = "div:is(#mkdocs_search_modal, #mdbook-content, #page-wrapper.page-wrapper)"
_NAVIGATION = (
    ":is(nav:not(.contents, .table-of-contents), [role=navigation], body > footer, #footer, "
    ".navheader, .navfooter, table.navigation, .nav-panel, div.related, .sphinxsidebar, "
    "body > div.footer, address.footer, #top > #titlearea, #nav-path, #MSearchSelectWindow, "
    ".md-source-file, .md-feedback, .td-page-meta, rustdoc-toolbar, .hideme)"
)


def manual_content(document: Document) -> list[LexborNode]:
    """The generator's content without its navigation. It is empty if no known generator made the page."""
    body = document.body
    content = list(outermost(body.css(_CONTENT)))
    if not content and (_names_generator(document) or body.css_first(_GENERATOR_MARKS)):
        content = list(outermost(body.css(":is(main, [role=main])"))) or [body]
    for root in content:
        remove(descendants(root, _NAVIGATION))
        # Texinfo's navigation has no class of its own.
        for link in root.css("div.header > p > a[accesskey][rel]"):
            remove(filter(None, [link.parent]))
    return content


def _names_generator(document: Document) -> bool:
    metas = (document.tree.head or document.body).css('meta[name="generator" i]')
    return any(_GENERATOR.search(meta.attrs.get("content") or "") for meta in metas)
