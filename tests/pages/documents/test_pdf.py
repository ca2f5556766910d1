import random
import re

import pytest

from fetchline.messages.reasons import Code
from fetchline.pages.documents import result
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask
from tests.pages.documents.files import LOGO, SCAN, lines, pdf, row, text

PROSE = (
    "The river rose slowly through the night, and by morning the",
    "lower meadow was a lake that reached as far as the old mill.",
)
PAGE = lines(100, *PROSE)


def read(data, *formats, **task):
    return read_page(PageTask(kind="binary", utf8=data, formats=formats or ("markdown",), **task))


def markdown(*pages, **options):
    return read(pdf(*pages, **options)).content["markdown"]


def grid(page):
    rows = [line for line in markdown(page).split("\n") if line.startswith("|") and "---" not in line]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in rows]


def test_headings_paragraphs_lists_and_code_are_recognised():
    page = (
        text(50, 70, "The flood", 20)
        + PAGE
        + text(50, 140, "1.1", 14)
        + text(90, 140, "What to do", 14)
        + lines(160, "• Leave the house", "• Take the cat")
        + text(50, 200, "In detail", font="B")
        + row(220, "1.", "Call us", xs=(50, 70))
        + row(232, "2.", "Wait", xs=(50, 70))
        + text(50, 260, "if level > 3:", font="M")
        + text(74, 272, "leave()", font="M")
    )
    assert markdown(page).split("\n\n") == [
        "# The flood",
        " ".join(PROSE),
        "## 1.1 What to do",
        "- Leave the house\n- Take the cat",
        "### In detail",
        "1. Call us\n2. Wait",
        "```\nif level > 3:\n    leave()\n```",
    ]


def test_each_value_of_a_table_stays_in_its_column():
    rows = [
        ["Item", "Debit", "Credit", "Note"],
        ["A kettle of\nsteel", "1,299.50", "", "Paid in\nfull"],
        ["Refund", "", "35.00", ""],
        ["", "4.10", "", "Late"],
    ]
    page = "".join(row(y, *cells) for y, cells in zip((100, 114, 140, 154), rows, strict=True))
    assert grid(page + lines(168, *PROSE)) == [[cell.replace("\n", " ") for cell in cells] for cells in rows]


def test_columns_with_no_header_are_not_joined():
    rows = [["Rent", "900.00", "", "100.00"], ["Pay", "", "50.00", "150.00"]]
    assert grid(row(100, *rows[0]) + row(114, *rows[1])) == rows


def test_numbers_aligned_right_go_under_a_header_aligned_left():
    page = (
        row(100, "Item", "Price")
        + row(114, "Cup", "4.10", xs=(50, 270))
        + row(128, "Pot", "9.00", xs=(50, 270))
    )
    assert grid(page) == [["Item", "Price"], ["Cup", "4.10"], ["Pot", "9.00"]]


def test_cells_that_are_as_close_as_words_are_told_apart():
    rows = [["Region", "Qty", "Sum"], ["N", "1", "135"], ["S", "120", "101"], ["E", "7", "100"]]
    assert grid("".join(row(100 + 14 * n, *cells, xs=(50, 85, 105)) for n, cells in enumerate(rows))) == rows


def test_two_tables_with_other_columns_stay_apart():
    first = row(100, "A long description here", "Sum") + row(114, "Another long one here", "5")
    second = "".join(row(y, "a", "b", xs=(50, 90)) for y in (134, 148))
    assert markdown(first + second).count("\n| ---") == 2


def test_columns_of_text_are_read_one_after_the_other():
    left, right = (
        [f"{side} column has the line {n} here and" for n in "abcdefghijklmnopqrstuvwx"] for side in "LR"
    )
    assert markdown(lines(100, *left) + lines(100, *right, x=320)) == f"{' '.join(left)}\n\n{' '.join(right)}"


def test_a_raised_or_lowered_digit_does_not_join_its_number():
    page = text(50, 100, "10") + text(61.2, 96, "3", 6) + text(68, 100, "l of H") + text(91.4, 102, "2", 6)
    assert re.fullmatch(r"10(<sup>3</sup>|³) l of H(<sub>2</sub>|₂)", markdown(page))


def test_numbers_on_two_lines_do_not_read_as_one():
    assert read(pdf(lines(100, "12", "345")), "text").content["text"].split("\n") == ["12", "345"]


def test_a_hyphen_at_the_end_of_a_line_goes_only_if_the_word_has_none():
    page = lines(
        100,
        "Here is some information on a well-known firm, and infor-",
        "mation on a second one, which has not yet been so well-",
        "known, although it was open in all of the years 2010-",
        "2020.",
    )
    assert re.findall(r"infor\S+|well\S+|2010\S+", markdown(page)) == [
        *("information", "well-known", "information", "well-known,", "2010-2020."),
    ]


def test_turned_text_is_read_along_its_own_lines():
    page = "".join(text(100 + 12 * n, 700, line, turned=True) for n, line in enumerate(PROSE))
    assert markdown(page) == " ".join(PROSE)


def test_links_are_kept_and_markup_stays_text():
    link = "/Annots[<</Subtype/Link/Rect[48 738 80 752]/A<</S/URI/URI(https://a.test/t)>>>>]"
    data = pdf(text(50, 100, "Terms apply to <script>x</script>"), page_keys=link)
    content = read(data, "markdown", "links", "clean_html").content
    assert content["markdown"].startswith("[Terms](https://a.test/t) apply")
    assert content["links"] == ["https://a.test/t"] and "&lt;script&gt;" in content["clean_html"]


@pytest.mark.parametrize("seed", range(3))
def test_no_word_is_lost_wherever_it_is_placed(seed):
    rng = random.Random(seed)
    for _ in range(15):
        page, y, count = "", 100, 0
        for _ in range(25):
            y += rng.choice([12, 12, 14, 30])
            for x in sorted(rng.sample(range(20, 500, 95), rng.randint(1, 4))):
                words = " ".join(f"w{count + n}w" for n in range(2))
                page += text(
                    x, y + rng.choice([0, 0, 0, -4]), words, rng.choice([7, 10, 10, 12]), rng.choice("RRBM")
                )
                count += 2
        found = re.findall(r"w(\d+)w", read(pdf(page), "text").content["text"])
        assert sorted(map(int, found)) == list(range(count))


@pytest.mark.parametrize(
    ("given", "page", "title"),
    [
        ("Flood report", PAGE, "Flood report"),
        ("Microsoft Word - r2.docx", PAGE + text(50, 200, "Rain & wind", 20), "Rain & wind"),
        ("untitled", text(50, 100, "Closed today."), "Closed today."),
    ],
)
def test_the_title_is_the_authors_or_else_a_heading_or_the_first_line(given, page, title):
    assert read(pdf(page, title=given)).title == title


@pytest.mark.parametrize("scan", [SCAN, SCAN + " " + text(280, 820, "Page 1"), "0 0 m 5 5 l S " * 200])
def test_a_scan_is_unsupported(scan):
    rejection = read(pdf(scan)).rejection
    assert rejection.code == "content.unsupported" and "scanned" in rejection.detail


@pytest.mark.parametrize("page", ["", LOGO, SCAN + " " + text(50, 400, "A caption")])
def test_a_blank_page_or_a_picture_with_text_is_no_scan(page):
    found = read(pdf(PAGE, page))
    assert (found.rejection, found.fields) == (None, {})


def test_a_partly_scanned_file_is_rejected_unless_the_source_allows_it():
    data = pdf(PAGE, SCAN, PAGE)
    assert read(data).rejection.detail.endswith("from 1 of its 3 pages (2)")
    allowed = read(data, "text", skipped_codes=frozenset({Code.UNSUPPORTED}))
    assert "[Page 2 has no text" in allowed.content["text"] and allowed.fields == {"unread_pages": (2,)}


def test_a_picture_as_the_cover_is_marked_and_makes_the_bytes_count_as_the_version():
    found = read(pdf(SCAN, *[PAGE] * 9), "text", hash_text=True)
    assert found.content["text"].startswith("[Page 1 has no text") and found.title.startswith("The river")
    assert (found.fields, found.text_sha256) == ({"unread_pages": (1,)}, None)


def test_a_file_that_needs_a_password_is_unsupported():
    keys = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
    rejection = read(pdf(PAGE, trailer=keys)).rejection
    assert (rejection.code, rejection.detail) == ("content.unsupported", "the PDF is encrypted")


def test_a_cut_or_damaged_file_is_undecodable():
    data = pdf(PAGE, PAGE)
    stream = data.rindex(b"\nstream\n") + 30
    damaged = data[:stream] + b"\xff" * 8 + data[stream + 8 :]
    for broken, cause in (
        (data[:-400], "cut off"),
        (damaged, "does not unpack"),
        (b"%PDF-1.4\n%%EOF", "damaged"),
    ):
        rejection = read(broken).rejection
        assert rejection.code == "content.undecodable" and cause in rejection.detail


def test_a_file_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(result, "MAX_UNPACKED_BYTES", 2**20)
    assert read(pdf(PAGE + " " * 2**21)).rejection.code == "content.too_large"
