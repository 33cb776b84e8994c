"""What a report is made of, and its one self-contained HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined


@dataclass(frozen=True)
class Picture:
    """A drawn figure. Small ones stand side by side, as many as the window has room for."""

    address: str  # a data: URL
    description: str
    wide: bool


@dataclass(frozen=True)
class Table:
    """Cells of text. The first `n_words` columns hold words, and the rest numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_words: int = 1


@dataclass(frozen=True)
class Section:
    """Figures or a table, with a sentence on how to read them."""

    title: str
    reading: str
    pictures: Sequence[Picture] = ()
    table: Table | None = None


@dataclass(frozen=True)
class Page:
    """A whole report. Every string in it is plain text."""

    title: str
    lead: str
    figures: Sequence[tuple[str, str]]  # headline values, each with its meaning
    sections: Sequence[Section]
    warnings: Sequence[str] = ()

    def html(self) -> str:
        """Give the page, which needs no other file and no network."""
        template = files(__package__).joinpath("page.html").read_text("utf-8")
        jinja = Environment(
            autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        return jinja.from_string(template).render(page=self)
