import hashlib
import random

import pytest

from fetchline.pages.content.chunks import chunks


def texts(markdown, limit=100):
    return [chunk["text"] for chunk in chunks(markdown, limit)]


def test_each_section_is_a_chunk_under_its_headings():
    found = chunks(
        "Intro.\n\n# Tea\n\nHot.\n\n### Green\n\nMild.\n\n## Black\nStrong.\n\n# Milk\n\nCold.", 100
    )
    assert [(chunk["headings"], chunk["text"]) for chunk in found] == [
        ([], "Intro."),
        (["Tea"], "# Tea\n\nHot."),
        (["Tea", "Green"], "### Green\n\nMild."),
        (["Tea", "Black"], "## Black\nStrong."),
        (["Milk"], "# Milk\n\nCold."),
    ]
    assert found[0]["sha256"] == hashlib.sha256(b"Intro.").hexdigest()


@pytest.mark.parametrize("markdown", ["", " \n\n\t\n"])
def test_blank_markdown_has_no_chunks(markdown):
    assert chunks(markdown, 100) == []


@pytest.mark.parametrize(
    ("heading", "title"),
    [
        ("## [`os.path`](https://a.example/x_(y)) and **more** ##", "os.path and more"),
        ("# C# and 2 * 3 * 4", "C# and 2 * 3 * 4"),
        (r"# \*args and `**kwargs` in __init__", "*args and **kwargs in __init__"),
        ("Prices\r\n======\r", "Prices"),
        ("# " + "x" * 500, "x" * 200),
    ],
)
def test_a_title_is_plain_text(heading, title):
    assert chunks(f"{heading}\nText.", 2000)[0]["headings"] == [title]


@pytest.mark.parametrize(
    "code",
    [
        "```sh\n# install\n\nmake\n```",
        "~~~\n```\n# install\n~~~",
        "````md\n```\n# install\n```\n# again\n````",
        "```\n    ```\n# install\n```",
        "- ```sh\n  # install\n  ```",
        "> ```sh\n> # install\n> ```",
        "    # install",
        "#hashtag",
    ],
)
def test_a_hash_in_code_is_no_heading(code):
    found = chunks(f"# Setup\n\n{code}\n\n# Use\n\nRun it.", 200)
    assert [chunk["headings"] for chunk in found] == [["Setup"], ["Use"]]
    assert found[0]["text"] == f"# Setup\n\n{code}"


@pytest.mark.parametrize("margin", ["", "> ", "  "])
def test_split_code_reopens_its_fence_and_keeps_its_lines(margin):
    lines = [f"{margin}    total += {number}" for number in range(30)]
    found = texts("\n".join([f"{margin}```python", *lines, f"{margin}```"]))
    assert len(found) > 1
    assert all(text.startswith(f"{margin}```python\n") and text.endswith(f"\n{margin}```") for text in found)
    assert [line for text in found for line in text.split("\n")[1:-1]] == lines


def test_a_split_table_repeats_its_header():
    header = "| Item | Price |\n| --- | ---: |\n"
    rows = [f"| Cup {number} | {number}.50 |" for number in range(20)]
    first, *others = texts("# Prices\n\n" + header + "\n".join(rows))
    assert first.startswith("# Prices\n\n" + header) and all(text.startswith(header) for text in others)
    assert [row for text in (first, *others) for row in text.partition(header)[2].split("\n")] == rows


def test_the_values_of_a_row_that_is_too_long_keep_their_columns():
    note = " ".join(f"w{number}x" for number in range(40))
    found = texts(f"| A | B | C |\n|---|---|---|\n| cup | {note} | 9.50 |")
    rows = [row.split("|")[1:-1] for text in found for row in text.split("\n")[2:]]
    assert [" ".join(" ".join(column).split()) for column in zip(*rows, strict=True)] == ["cup", note, "9.50"]


def test_code_that_fits_in_a_chunk_is_not_split():
    code = "```\n" + "\n".join(["x = 1"] * 14) + "\n```"
    assert texts(f"# A long enough heading\n\n{code}") == ["# A long enough heading", code]


@pytest.mark.parametrize("sentence", ["The kettle costs 1 299.50 crowns. ", "这个水壶的价格是三十五元。"])
def test_prose_is_cut_after_a_sentence_and_starts_with_its_heading(sentence):
    found = texts("# Kettle\n\n" + sentence * 20)
    assert found[0].startswith(f"# Kettle\n\n{sentence}")
    assert all(text.rstrip().endswith(sentence.strip()) for text in found)


def random_section(rng, name):
    """Returns a section's Markdown. Each of its words is different, and starts with the name."""
    numbers = iter(range(10**6))

    def words(most):
        return " ".join(f"{name}{next(numbers)}w" for _ in range(rng.randint(1, most)))

    def block():
        count, margin = rng.randint(1, 8), rng.choice(["", "", "> ", "  "])
        lines = rng.choice(
            [
                [words(80)],
                [f"- {words(12)}" for _ in range(count)],
                ["```py", *(rng.choice(["", "# ", "    "]) + words(25) for _ in range(count)), "```"],
                ["| a | b |", "|---|---|", *(f"| {words(3)} | {words(25)} |" for _ in range(count))],
            ]
        )
        return "\n".join(margin + line for line in lines)

    heading = f"{'#' * rng.randint(1, 4)} {words(rng.choice([2, 2, 30]))}"
    return "\n\n".join([heading, *(block() for _ in range(rng.randint(0, 4)))])


@pytest.mark.parametrize("seed", range(5))
def test_no_word_is_lost_and_an_edit_changes_only_its_own_section(seed):
    rng = random.Random(seed)
    for _ in range(30):
        limit = rng.choice([100, 150, 400, 2000])
        sections = {name: random_section(rng, name) for name in "PQRS"}
        markdown = "\n\n".join(sections.values())
        before = chunks(markdown, limit)
        assert all(0 < len(chunk["text"]) <= limit for chunk in before)
        assert all(chunk["text"].count("```") % 2 == 0 for chunk in before)
        kept = [word for chunk in before for word in chunk["text"].split() if word.endswith("w")]
        assert kept == [word for word in markdown.split() if word.endswith("w")]

        after = chunks("\n\n".join((sections | {"Q": random_section(rng, "Q")}).values()), limit)
        others = [
            [chunk["sha256"] for chunk in version if set(chunk["text"]) & set("PRS")]
            for version in (before, after)
        ]
        assert others[0] == others[1]


def test_any_text_keeps_its_letters_within_the_limit():
    rng = random.Random(1)
    marks = ["\n", "\n", "\n\n", " ", "# ", "```", "~~~", "|", "\n|-|-|\n", "> ", "- ", "===", "\\", "x" * 70]
    for _ in range(1000):
        letters = [chr(0x4E00 + number) for number in range(rng.randint(1, 60))]
        markdown = "".join("".join(rng.choices(marks, k=rng.randint(0, 3))) + letter for letter in letters)
        found = texts(markdown)
        assert max(map(len, found)) <= 100, markdown
        assert set("".join(found)) >= set(letters), markdown
