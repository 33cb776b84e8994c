"""What a user may say about a table that its file leaves open. Nothing heavy is imported here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Notation:
    """How a table writes its values. None leaves a question to the values themselves.

    Attributes
    ----------
    missing : tuple of str
        Words and numbers that stand for a gap, beside the usual ones.
    decimal : {".", ",", "both"} or None
        The decimal mark, which decides only values such as 1,234. "both" refuses those.
    day_first : bool or None
        Whether 01/02/2024 is in February.
    weeks : bool
        Whether 202112 is a year's twelfth week, and not its last month.
    """

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    day_first: bool | None = None
    weeks: bool = False

    def otherwise(self, other: "Notation") -> "Notation":
        """Answer the open questions from another notation, and add its codes for a gap."""
        return Notation(
            tuple(dict.fromkeys(self.missing + other.missing)),
            self.decimal or other.decimal,
            other.day_first if self.day_first is None else self.day_first,
            self.weeks or other.weeks,
        )


@dataclass(frozen=True)
class ReadOptions:
    """Where the table is in its file, and how it is written.

    Attributes
    ----------
    key : str or None
        The sheet of a workbook, or the array of an .npz or .mat file. Several arrays, named with
        commas between, are put side by side.
    header : int or None
        The line with the column names, counted from 1, or 0 if there is none. None is the first
        below any comments and title, unless that line looks like data.
    separator : str or None
        What stands between the fields of a text file; None finds it.
    encoding : str
        Of a text file: the name of any of Python's codecs.
    notation : Notation
        For whatever turns the table's text into numbers and dates.
    expected : tuple of str
        The columns that a model will ask for. They tell a file without names from one with them,
        and MATLAB's row from its vector.
    may_be_empty : bool
        Whether names without rows are a table.
    """

    key: str | None = None
    header: int | None = None
    separator: str | None = None
    encoding: str = "utf-8"
    notation: Notation = Notation()
    expected: tuple[str, ...] = ()
    may_be_empty: bool = False

    @classmethod
    def of(
        cls,
        key: str | None = None,
        header: int | None = None,
        separator: str | None = None,
        encoding: str = "utf-8",
        missing: Any = None,
        decimal: str | None = None,
        day_first: bool | None = None,
    ) -> "ReadOptions":
        """Take the options as a user names them."""
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal={decimal!r} is no decimal mark. Give '.' or ','.")
        if header is not None and not (type(header) is int and header >= 0):
            raise ValueError(f"header={header!r} is no line. Count from 1, or give 0 for none.")
        codes = tuple(code.removesuffix(".0") for code in as_tuple(missing))
        return cls(key, header, separator, encoding, Notation(codes, decimal, day_first))


def as_tuple(given: Any) -> tuple[str, ...]:
    """Give none, one or several names as text."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return () if given is None else tuple(map(str, given if is_several else [given]))
