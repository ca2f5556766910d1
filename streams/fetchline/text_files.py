"""Decodes the text files that people give us: lists of URLs, and TOML."""

import math
from collections.abc import Sequence

import charset_normalizer

UNICODE = ("utf_8", "utf_16", "utf_32")
"""UTF-16 and UTF-32 are recognised only by their byte-order marks."""
WINDOWS_1252 = "cp1252"


def decode_text(data: bytes, encodings: Sequence[str]) -> charset_normalizer.CharsetMatch | None:
    """Decodes a file. `str()` of the result is its text, and None means that no encoding fits."""
    # The library scores a sample of the text for how much it looks like prose. On short lists that score
    # picks Windows-1252 for valid UTF-8 such as "naïve™", and refuses other good files. With a one-byte
    # sample and no threshold, only the byte-order mark and the validity of the whole file decide.
    return charset_normalizer.from_bytes(
        data,
        cp_isolation=list(encodings),
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,  # `charset=` in a URL's query is not the file's encoding
    ).best()
