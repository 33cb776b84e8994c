"""Scoring a model of ``phimap fit`` on a table that has the truth."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from phimap.gp import reporting
from phimap.tables.encoder import encoding_of
from phimap.tables.names import counted, find_column
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import as_known, labels, refuse
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import weights_of
from phimap.workflows.supervised.asking import present, read_and_warn
from phimap.workflows.supervised.scores import Cases, Scores, score
from phimap.workflows.supervised.summary import Fitted, summary_of
from phimap.workflows.supervised.target import Target, sides_of


def score_table(model: Any, chunks: Iterable[pd.DataFrame], given: Notation) -> Scores:
    """Give the scores of ``fit``. The baseline knows the targets that the fit held out."""
    if not isinstance(model, Fitted):
        raise ValueError("This model names no target to score. Make one with phimap fit.")
    notation = given.otherwise(encoding_of(model.encoder).notation)
    each, n_without = [], 0
    for chunk in chunks:
        target = Target(find_column(model.target, chunk), notation, "auto", bool(model.event))
        n_without += (gaps := target.gaps(chunk)).sum()
        if not gaps.all():
            each.append(_answered(model, chunk[~gaps], target, given))
    if not each:
        raise ValueError(f"No row has a value of {model.target!r}. Give rows with the truth.")
    if n_without:
        warnings.warn(f"Left out {counted(n_without, 'row')} without a target.", stacklevel=2)
    said = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
    about: dict[str, Any] = {name: said[name] for name in ("exposure", "censored") if name in said}
    if "censored" in about and not about["censored"].any():
        del about["censored"], said["log density"]
    test, held = Cases(said["y"], said["y"], said["weights"], about), summary_of(model).held_out
    train = Cases(held.y, held.y, held.weights, held.about) if held and len(held.y) else test
    return score(model.gp, train, test, said)


def _answered(
    model: Fitted, rows: pd.DataFrame, target: Target, given: Notation
) -> reporting.Answers:
    X, about = read_and_warn(model, rows, given)
    cells = rows[target.name]
    notation = settle({"": cells}, given).otherwise(target.notation)
    if is_classifier(model.gp):
        known = labels(pd.Series(model.gp.classes_), Notation()).tolist()
        y = pd.Index(known).get_indexer(as_known(labels(cells, notation), known))
        refuse(cells, y < 0, "which is none of the model's classes. Correct it, or leave it out.")
    else:
        y, events = target.numbers(cells, notation), model.event and find_column(model.event, rows)
        if reporting.likelihood_of(model.gp).takes_limits:
            about["censored"] = sides_of(cells, rows[events] if events else None, notation)
    names = present(model, [model.weight], rows) if model.weight else []
    weights = weights_of(rows[names[0]], notation) if names else np.ones(len(y))
    return reporting.answers(model.gp, X, about, y=y) | about | {"y": y, "weights": weights}
