"""Decides whether a page is real content, or a block page, an error page or a placeholder.

A page's "own text" is its visible text without boilerplate such as menus and footers. To "fold" text is to
normalise it for matching, as `signals.fold` does. Start at `judge.py`.
"""
