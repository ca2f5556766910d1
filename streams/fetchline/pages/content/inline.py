"""Collects a paragraph's text into runs, collapsing white space as a browser does."""

from fetchline.pages.content.blocks import CODE, DEL, SUB, SUP, Run, Style
from fetchline.pages.content.constructs.numbers import (
    Edge,
    ends_with_number,
    inline_cents_and_fractions,
    separator,
)
from fetchline.pages.words import collapse_spaces


class RunBuilder:
    """Builds one paragraph after another. White space never starts or ends a paragraph or a style."""

    def __init__(self) -> None:
        self.styles: tuple[Style, ...] = ()
        """The styles of the text that is added next."""
        self.edges: list[Edge] = []
        """The inline elements that have started or ended since the last text, if that ends with a digit."""
        self.ends_with_digit = False
        self.gap = ""
        """The space or line break that goes before the next text."""
        self.pieces: list[str] = []
        """The text of the current run. It is empty only at the start of a paragraph."""
        self._run_styles: tuple[Style, ...] = ()
        self._runs: list[Run] = []

    def styles_with(self, style: Style) -> tuple[Style, ...]:
        """The current styles and one more. Each kind applies once, and code stays the innermost."""
        styles = self.styles
        if not styles:
            return (style,)
        if any(each.tag == style.tag for each in styles):
            return styles
        if styles[-1] == CODE:
            return styles if style.tag in ("strong", "em") else (*styles[:-1], style, CODE)
        return (*styles, style)

    def add_text(self, raw: str) -> None:
        if "\xad" in raw:
            raw = raw.replace("\xad", "")
        if not (text := collapse_spaces(raw)):
            if raw and not self.gap:
                self.gap = " "
            return
        if not self.pieces:
            self._run_styles = self.styles
            self.pieces.append(text)
        else:
            if not self.gap and raw[0].isspace():
                self.gap = " "
            if self.edges and self.gap != "\n":
                text = self._keep_numbers_apart(text)
            self._append(text, self.styles)
        self.gap = " " if raw[-1].isspace() else ""
        self.ends_with_digit = text[-1].isdigit()
        if self.edges:
            self.edges.clear()

    def add_object(self, text: str, style: Style) -> None:
        """Adds an image or a formula."""
        styles = self.styles[:-1] if CODE in self.styles else self.styles
        if self.pieces and self._run_styles == (*styles, style):
            # Without this, two objects of the same style would merge into one run.
            self.gap = ""
            self._append(" ", styles)
        self._append(text, (*styles, style))
        self.gap, self.ends_with_digit = "", False
        self.edges.clear()

    def ends_with_number(self) -> bool:
        if self.gap or not self.pieces:
            return False
        return self.ends_with_digit or (
            self.pieces[-1][-1:] in ".,)%" and ends_with_number(self._text_before())
        )

    def continues(self, style: Style) -> bool:
        """Whether the next text would directly follow text with this style, and have it too."""
        return bool(self.pieces) and not self.gap and style in self._run_styles and style in self.styles

    def take(self) -> list[Run]:
        """Ends the paragraph, and returns its runs."""
        runs = self._runs
        runs.append(Run("".join(self.pieces), self._run_styles))
        self._runs, self.pieces, self.gap, self.ends_with_digit = [], [], "", False
        if self.styles:
            self._end_link(runs)
        if len(runs) > 1 and any(SUP in run.styles for run in runs):
            return inline_cents_and_fractions(runs)
        return runs

    def _end_link(self, runs: list[Run]) -> None:
        """Ends a link around several blocks after the first that has text, so its URL is not repeated."""
        if any(not run.styles or run.styles[-1].tag != "img" for run in runs):
            self.styles = tuple(style for style in self.styles if style.tag != "a")

    def _keep_numbers_apart(self, text: str) -> str:
        """Sets the gap before the text, and returns the text with any decimal mark that it needs."""
        if text[0].isdigit() and not (SUP in self._run_styles and self.gap):
            between = separator(self._text_before(), self.edges, text, is_spaced=bool(self.gap))
            if between in (".", ","):
                self.gap = ""
                return between + text
            if between and all((each in self.styles) == (each in self._run_styles) for each in (SUP, SUB)):
                self.gap = between
        if (DEL in self.styles) != (DEL in self._run_styles) and text[0] not in ".,;:)%":
            self.gap = " "
        return text

    def _text_before(self) -> str:
        recent = [*(run.text for run in self._runs[-2:]), *self.pieces[-6:]]
        return "".join(text[-40:] for text in recent)[-40:]

    def _append(self, text: str, styles: tuple[Style, ...]) -> None:
        pieces, previous = self.pieces, self._run_styles
        if not pieces:
            self._run_styles = styles
        elif styles == previous:
            text = self.gap + text
        else:
            shared = _shared_start(previous, styles) if self.gap and previous and styles else ()
            if shared == previous:
                pieces.append(self.gap)
            self._runs.append(Run("".join(pieces), previous))
            if shared == styles and shared != previous:
                text = self.gap + text
            elif self.gap and shared != previous:
                self._runs.append(Run(self.gap, shared))
            pieces.clear()
            self._run_styles = styles
        pieces.append(text)


def _shared_start(first: tuple[Style, ...], second: tuple[Style, ...]) -> tuple[Style, ...]:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return first[:count]
