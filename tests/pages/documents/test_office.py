import re

import pytest

from fetchline.pages.documents import result
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask
from tests.pages.documents.files import archive, docx, pptx, run, xlsx

CUBED = r"10(<sup>3</sup>|³)"
LETTER = docx(f"<w:p>{run('Dear reader')}</w:p>")


def read(data, name="markdown", **task):
    return read_page(PageTask(kind="binary", utf8=data, formats=(name,), **task))


def markdown(data):
    return read(data).content["markdown"]


def grid(data):
    rows = [line for line in markdown(data).split("\n") if line.startswith("|") and "---" not in line]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in rows]


def test_a_word_file_keeps_its_headings_links_notes_and_title():
    body = (
        f'<w:p><w:pPr><w:pStyle w:val="H"/></w:pPr>{run("Fees")}</w:p>'
        f"<w:p>{run('Read', '<w:b/>')}{run(' the ')}"
        f'<w:hyperlink r:id="r3">{run("terms")}</w:hyperlink>{run(" of 2025")}'
        '<w:r><w:footnoteReference w:id="2"/></w:r></w:p>'
    )
    found = read(docx(body, "Price list", "Until May."))
    assert found.title == "Price list"
    assert found.content["markdown"].replace("\\", "").split("\n\n") == [
        "# Fees",
        "**Read** the [terms](https://a.test/terms) of 2025[1]",
        "[1] Until May.",
    ]


@pytest.mark.parametrize(
    ("numbering", "items"), [(1, "4. x\n5. x"), (2, "- d. x\n- e. x"), (3, "- IV. x\n- V. x")]
)
def test_a_list_keeps_its_numbers(numbering, items):
    style = f'<w:numPr><w:ilvl w:val="0"/><w:numId w:val="{numbering}"/></w:numPr>'
    item = f"<w:p><w:pPr>{style}</w:pPr>{run('x')}</w:p>"
    assert markdown(docx(item * 2)) == items


def test_values_beside_merged_cells_keep_their_columns():
    def cell(words, style=""):
        return f"<w:tc><w:tcPr>{style}</w:tcPr><w:p>{run(words)}</w:p></w:tc>"

    rows = [
        cell("Item", '<w:gridSpan w:val="2"/>') + cell("Price"),
        cell("Cup", '<w:vMerge w:val="restart"/>') + cell("small") + cell("4.10"),
        cell("", "<w:vMerge/>") + cell("large") + cell("5.20"),
    ]
    found = grid(docx(f"<w:tbl><w:tr>{'</w:tr><w:tr>'.join(rows)}</w:tr></w:tbl>"))
    assert [cells[2] for cells in found] == ["Price", "4.10", "5.20"] and found[2][1] == "large"


def test_a_superscript_does_not_join_its_number():
    raised = run("3", '<w:vertAlign w:val="superscript"/>')
    assert re.fullmatch(CUBED, markdown(docx(f"<w:p>{run('10')}{raised}</w:p>")))
    slide = read(pptx("Volume", '<a:r><a:t>10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>3</a:t></a:r>'))
    assert slide.title == "Volume" and re.fullmatch(f"## Volume\n\n{CUBED}", slide.content["markdown"])


def test_a_formula_is_tex():
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    assert r"\frac{1}{2}" in markdown(docx(f"<w:p>{run('Take ')}<m:oMath>{half}</m:oMath></w:p>"))


def test_a_sheet_shows_its_numbers_dates_and_percentages():
    shown = {
        (0.155, "0.0%"): "15.5%",
        (45720, "dd/mm/yyyy"): "2025-03-04",
        (1299.5, '#,##0.00 "€"'): "1,299.50 €",
        (0.1 + 0.2, "General"): "0.3",
        (1234567890123, "General"): "1234567890123",
        (501, "00000"): "00501",
        (-12.5, "0.00;(0.00)"): "(12.50)",
        (-12.5, "0.00;[Red]0.00"): "-12.50",
        (-12.5, "0.00;[Red]-0.00"): "-12.50",
        (-2, "0 [$€-407];[Red]0 [$€-407]"): "-2 €",
    }
    rows = [["Name", "Note", "Value"], *(["x", None, cell] for cell in shown)]
    assert grid(xlsx(rows)) == [rows[0], *(["x", "", value] for value in shown.values())]


@pytest.mark.parametrize(
    ("data", "media_type", "code", "cause"),
    [
        (LETTER[:-200], None, "undecodable", "cut off"),
        (docx("<w:p/>"), None, "unsupported", "has no text"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), None, "unsupported", "encrypted"),
        (archive({"a.txt": "a"}), "application/zip", "unsupported", "of type application/zip"),
        (b"\x89PNG\r\n", "image/png", "unsupported", "of type image/png"),
        (b"Try again later", "application/pdf", "undecodable", "is not the application/pdf"),
        (b"", "application/pdf", "empty", "empty"),
    ],
    ids=range(7),
)
def test_a_body_that_gives_no_text_is_rejected_with_the_cause(data, media_type, code, cause):
    rejection = read(data, media_type=media_type).rejection
    assert rejection.code == f"content.{code}" and cause in rejection.detail


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(result, "MAX_UNPACKED_BYTES", 2**20)
    rejection = read(docx(" " * 2**21)).rejection
    assert (rejection.code, rejection.detail) == (
        "content.too_large",
        "the document unpacks to more than 1 MB",
    )
