"""From the rows of a table to all that a model of ``phimap fit`` says of them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from phimap.compute.arguments import check_number
from phimap.data.frames import to_pandas
from phimap.gp import reporting
from phimap.gp.columns import Parsed
from phimap.tables.encoder import encoding_of, named_as
from phimap.tables.names import find_columns, listed, match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import as_known, labels
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import errors_of, exposures_of
from phimap.workflows.supervised.groups import codes_of_keys
from phimap.workflows.supervised.summary import Fitted, summary_of


@dataclass(frozen=True)
class Wanted:
    """What is to be said of each row, by the options of ``phimap predict``."""

    level: float = reporting.LEVEL
    explain: bool = False
    quantiles: Sequence[float] = ()
    above: Sequence[float] = ()
    threshold: float | None = None

    def check(self, gp: Any) -> None:
        """Refuse what is no probability, and what this model cannot say."""
        chances = {"level": [self.level], "quantile": self.quantiles, "threshold": [self.threshold]}
        for name, each in chances.items():
            if bad := [value for value in each if value is not None and not 0 < value < 1]:
                raise ValueError(f"--{name} takes a probability such as 0.9, and not {bad[0]}.")
        for value in self.above:
            check_number("above", value, -np.inf)
        if is_classifier(gp) and (self.quantiles or self.above):
            raise ValueError("--quantile and --above are for a regression. Leave them out.")
        if self.threshold is not None and len(getattr(gp, "classes_", ())) != 2:
            raise ValueError("--threshold is for a model of two classes. Leave it out.")


class Asked(NamedTuple):
    """Rows to predict."""

    X: Parsed
    about: dict[str, np.ndarray]  # by a GP's keywords


def read(model: Fitted, X: Any, given: Notation) -> Asked:
    """Parse rows, with what else the model takes of them."""
    summary, encoding = summary_of(model), encoding_of(model.encoder)
    columns, about = reporting.examples_of(model.gp).columns, {}
    frame = named_as(model.encoder, to_pandas(X), list(encoding.summary))
    values = columns.parse(frame, given)

    def notation(name: str) -> Notation:
        return settle({"": frame[name]}, given).otherwise(encoding.notation)

    if model.exposure is not None:
        name = find_columns([*encoding.names, model.exposure], frame)[-1]
        about["exposure"] = exposures_of(frame[name], notation(name))
    for name in present(model, [model.error], frame) if model.error else ():
        about["y_error"] = errors_of(frame[name], notation(name))
    if own := [name for name in model.groups if name not in columns.crossed]:
        names = present(model, own, frame)
        if names:
            known = [(summary.labels or {}).get(name) for name in own]
            about["groups"] = _groups(frame[names], known, given.otherwise(encoding.notation))
        elif near := get_close_matches(own[0], [n for n in frame if n not in encoding.summary], 1):
            warnings.warn(
                f"The table has no column {quoted(own[0])}, so all its rows count as a new "
                f"group's. Did you mean {quoted(near[0])}?",
                stacklevel=2,
            )
    return Asked(Parsed(values), about)


def _groups(cells: pd.DataFrame, known: list[list[str] | None], notation: Notation) -> np.ndarray:
    keys = {}
    for (name, own), levels in zip(cells.items(), known, strict=True):
        text = labels(own, notation, gaps=[""])
        if levels is None:  # Up to format 3 no labels were stored, and 1.10 was taken for 1.1.
            text = text.str.replace(r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1", regex=True)
        elif not (text := as_known(text, levels)).isin(levels).any() and text.notna().any():
            warnings.warn(
                f"Column {quoted(name)} has no group that training saw, so all count as new ones, "
                f"as in row {text.first_valid_index()}: {listed(text.dropna()[:1])}.",
                stacklevel=2,
            )
        keys[name] = text.array
    return codes_of_keys(pd.DataFrame(keys))


def present(model: Fitted, names: Sequence[str], frame: pd.DataFrame) -> list[str]:
    """Find columns that rows may lack altogether. Having only some of them is a mistake."""
    inputs = set(encoding_of(model.encoder).names).difference(names)
    others = [str(name) for name in frame if name not in inputs]
    is_there = any(match_column(name, others) is not None for name in names)
    return find_columns(names, others) if is_there else []


def read_and_warn(model: Fitted, rows: pd.DataFrame, given: Notation) -> Asked:
    """Also warn of rows outside the training range."""
    asked, support = read(model, rows, given), summary_of(model).support
    if support is not None:
        low = support.low.copy()
        if area := reporting.examples_of(model.gp).columns.area:  # A map's error bars hold there.
            low[[area.across, area.up]] = np.nan
        support = replace(support, low=low)
        support.warn_if_outside(encoding_of(model.encoder), asked.X.values, rows.index)
    return asked


def answers(gp: Any, X: Any, about: dict, wanted: Wanted, target: str) -> dict[str, np.ndarray]:
    """Give the columns that are written beside the rows."""
    said = reporting.answers(gp, X, about, wanted.level, wanted.quantiles, wanted.above)
    if (p := said.pop("probabilities", None)) is not None:
        chosen = p.argmax(axis=1)
        if wanted.threshold is not None:
            rarer = reporting.rarer_class(gp)
            chosen = np.where(p[:, rarer] >= wanted.threshold, rarer, 1 - rarer)
        each = {f"probability_{name}": own for name, own in zip(gp.classes_, p.T, strict=True)}
        said = {"predicted": gp.classes_[chosen]} | each | said
    if wanted.explain:
        shares = gp.explain(X, **{name: each for name, each in about.items() if name != "y_error"})
        said |= {f"from_{name}": own.to_numpy() for name, own in shares.items()}
    columns = {}
    for name, values in said.items():
        if values.ndim == 1:
            columns[name if name == "novelty" else f"{target}_{name}"] = values
        else:
            columns |= {f"{target}{j + 1}_{name}": own for j, own in enumerate(values.T)}
    return columns
