"""From bytes to a verdict: decoding, soft errors, rules and formats. No I/O."""

from fetchline.pages.fields.selectors import expect_fault

__all__ = ["expect_fault"]
