"""Boosted trees beside a classifier's GP. The link weighs the two by held-out rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.constants import golden

from phimap.compute.engine import Engine
from phimap.features.trees import Trees, boost
from phimap.gp.likelihoods.bernoulli import unit_weight
from phimap.gp.rows import Rows, deal_folds

_FOLDS = 5
_MOST_LOSS = 1.2  # as a multiple of the GP's. Trees that stay above it only blur the GP.
# Fewer rows cannot show a rule. More rows or classes would make the trees slower than the GP.
_FEWEST_ROWS, _MOST_ROWS, _MOST_CLASSES = 150, 10_000, 32


@dataclass(frozen=True)
class Blend:
    """Trees, which learn only from the first rows, and how much the GP has seen since."""

    trees: Trees
    first_weight: float
    later_weight: float = 0.0

    @property
    def trust(self) -> float:
        """The share of their weight that the trees keep: all, until the rows have doubled."""
        return min(2 / (1 + self.later_weight / self.first_weight), 1)


def labels_of(rows: Rows) -> np.ndarray:
    """Give the classes' numbers from their indicators. Of two, only the second has one."""
    return rows.Y.argmax(axis=1) if rows.Y.shape[1] > 1 else rows.Y[:, 0].astype(np.intp)


def fit_trees(
    rows: Rows, held: Rows, by_gp: np.ndarray, order: np.ndarray, engine: Engine
) -> tuple[Trees, np.ndarray] | None:
    """Give trees, and held-out rows' log probabilities from those that did not see their group.

    `by_gp` has the GP's probabilities for the held-out rows. Trees far behind it are dropped.
    """
    n_classes, unit = max(rows.Y.shape[1], 2), unit_weight(rows)
    if len(rows) < _FEWEST_ROWS or n_classes > _MOST_CLASSES:
        return None
    rest = rows[~np.isin(np.asarray(rows.group), np.asarray(held.group))]
    if len(rest) > _MOST_ROWS:  # thin the common classes most, and weigh their rows up again
        labels = labels_of(rest)
        chance = np.minimum(_MOST_ROWS / n_classes / np.bincount(labels)[labels], 1)
        rest = Rows(**rest.fields | {"weights": rest.weights / chance})
        rest = rest[np.arange(len(rest)) * golden % 1 < chance]
    both = Rows(
        **{name: np.concatenate([own, rest.fields[name]]) for name, own in held.fields.items()}
    )
    folds = deal_folds(both, _FOLDS)
    if len(rest) > _MOST_ROWS / 2:  # Then the held-out rows suffice to judge, in two halves.
        folds = np.r_[deal_folds(held, 2), np.full(len(rest), -1)]
    own = by_gp[np.arange(len(held)), labels_of(held)].clip(1e-6, 1)
    wanted = -_MOST_LOSS * np.average(np.log(own), weights=held.weights)
    given = both.X[:, order], labels_of(both), both.weights / unit, folds, n_classes
    found = boost(*given, engine, wanted, slice(len(held)))
    return found and (replace(found[0], columns=order[found[0].columns]), found[1][: len(held)])
