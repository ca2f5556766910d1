"""From bytes to a verdict: decoding, soft errors, rules and formats. No I/O."""

from fetchline.pages.fields.selectors import find_expect_error

__all__ = ["find_expect_error"]
