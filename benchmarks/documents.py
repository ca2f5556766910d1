"""Compares the Markdown that fetchline and its peers make of PDFs: python benchmarks/documents.py FOLDER

The reference is Poppler's `pdftotext`, which must be installed. A peer that is not installed is left out.
"""

import re
import subprocess
import sys
import time
import unicodedata
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

# A token is a number, a Chinese or Japanese character, or a word.
TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")


def with_fetchline(data):
    return read_page(PageTask(kind="binary", utf8=data, formats=("markdown",))).content.get("markdown")


def with_anydoc(data):
    anydoc = import_module("anydoc")
    try:
        return anydoc.to_markdown_bytes(data)
    except anydoc.ConvertError:
        return None


def with_liteparse(data):
    options = {"ocr_enabled": False, "output_format": "markdown", "keep_headers_footers": True, "quiet": True}
    return import_module("liteparse").LiteParse(**options).parse(data).text


CONVERTERS = {
    "fetchline": with_fetchline,
    "anydoc": with_anydoc,
    "pdf_inspector": lambda data: import_module("pdf_inspector").process_pdf_bytes(data).markdown,
    "liteparse": with_liteparse,
    "pdf_oxide": lambda data: import_module("pdf_oxide").PdfDocument.from_bytes(data).to_markdown_all(),
}


def tokens(text):
    return Counter(TOKEN.findall(unicodedata.normalize("NFKC", text).lower().replace("\\", "")))


def main(folder):
    files = sorted(folder.glob("*.pdf"))
    texts = [subprocess.check_output(["pdftotext", file, "-"], text=True) for file in files]
    pages = sum(text.count("\f") for text in texts)
    print(f"{len(files)} files, {pages} pages")
    for name, convert in CONVERTERS.items():
        if not find_spec(name):
            continue
        wanted, kept, refused, cpu_s = Counter(), Counter(), 0, 0
        for file, text in zip(files, texts, strict=True):
            started = time.process_time()
            markdown = convert(file.read_bytes())
            cpu_s += time.process_time() - started
            if not markdown:
                refused += 1
                continue
            found = tokens(markdown)
            for token, count in tokens(text).items():
                wanted[token[0].isdigit()] += count
                kept[token[0].isdigit()] += min(count, found[token])
        print(
            f"{name:14} refused {refused}  words {kept[False] / wanted[False]:.1%}  "
            f"numbers {kept[True] / wanted[True]:.1%}  {cpu_s / pages * 1000:.1f} ms a page"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
