"""Finding a column by its name, and writing users' words and numbers in a message."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any, cast

MAX_COLUMNS = 10_000
_LISTED = 12


def find_column(name: str, columns: Iterable[Any], what: str = "column") -> str:
    """Give the column of this name, or the only one that differs in case, spaces or underscores.

    Raises
    ------
    ValueError
        If there is none. It names the nearest.
    """
    return find_columns([name], columns, what)[0]


def find_columns(wanted: Iterable[str], columns: Iterable[Any], what: str = "column") -> list[str]:
    """Do so for several names. No column is taken, or suggested, for two of them."""
    names, wanted = [str(column) for column in columns], list(wanted)
    exact = set(wanted).intersection(names)
    others = [name for name in names if name not in exact]
    found = [name if name in exact else match_column(name, others) for name in wanted]
    if None not in found:
        return cast(list[str], found)
    name = wanted[found.index(None)]
    unused = {_fold(column): column for column in others if column not in found}
    nearest = get_close_matches(_fold(name), unused, n=1)
    hint = (
        f"Did you mean {quoted(unused[nearest[0]])}?" if nearest else f"There are {listed(names)}."
    )
    raise ValueError(f"There is no {what} {quoted(name)}. {hint}")


def match_column(name: str, names: list[str]) -> str | None:
    """Give what `find_column` gives, or None."""
    if name in names:
        return name
    folded = _fold(name)
    alike = [other for other in names if _fold(other) == folded]
    return alike[0] if len(alike) == 1 else None


def check_width(names: Collection[Any]) -> None:
    """Refuse too many columns, and two of one name."""
    if len(names) > MAX_COLUMNS:
        raise ValueError(
            f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. Keep those that "
            "matter, or transpose it if each column is one case."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"More than one column is named {quoted(repeated[0])}. Give each its own name."
        )


def quoted(value: Any) -> str:
    """Give a name or a value in quotes, cut short, with its control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Iterable[Any]) -> str:
    """Give the first few values in quotes, and count the rest."""
    values = list(values)
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quoted, values[:_LISTED])) + more


def counted(number: int, noun: str) -> str:
    """Give "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float) -> str:
    """Write a number for reading: three significant digits, or its whole part."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def distinct(names: Iterable[str]) -> list[str]:
    """Give the names, with underscores after any that came before."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)


def _fold(name: str) -> str:
    """Drop what spellings differ in, a header's #, and the apostrophe that guards a formula."""
    return re.sub(r"^['#]|[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
