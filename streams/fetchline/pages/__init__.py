"""Reads a fetched page: decodes it, judges it, applies `expect` rules and makes its formats."""

from fetchline.pages.fields.selectors import find_rules_error

__all__ = ["find_rules_error"]
