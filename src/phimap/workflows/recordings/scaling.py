"""Bringing each recording to the scale of the others, and warning of one that is not on it."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phimap.data.sources import read
from phimap.tables.columns import Quantity
from phimap.tables.encoding import Encoding
from phimap.tables.names import listed, quoted
from phimap.workflows.recordings.annotations import Annotations

_ENDS, _CLIP = (0.05, 0.95), 3.0
_MOST_ROWS = 100_000  # of a group, for its range
_FEWEST_ROWS = 20
_NARROW = 0.6  # of the training groups' range: such a recording may lack a whole stage
_OTHER_SPREAD = 30.0


@dataclass(frozen=True)
class GroupScaling:
    """Logarithms of the numbers, and then each group's 5th to 95th percentile as -1 to 1."""

    features: np.ndarray  # (c,)  which are plain numbers
    floors: np.ndarray | None  # (c,)  what stands for 0, if logarithms are taken
    rescales: bool
    typical: np.ndarray | None = None  # (2, c)  the training groups' median ends

    @classmethod
    def of(cls, encoding: Encoding, values: np.ndarray, log: bool, rescale: bool) -> "GroupScaling":
        """Start from a sample of the parsed training rows."""
        own = [
            j
            for j, c in enumerate(encoding.columns)
            if isinstance(c, Quantity) and c.kind == "number"
        ]
        least = np.fmin.reduce(np.where(values[:, own] > 0, values[:, own], np.nan), initial=np.nan)
        features = np.array([encoding.first_feature(encoding.names[j]) for j in own], int)
        return cls(features, np.nan_to_num(least / 2, nan=1.0) if log else None, rescale)

    def logged(self, X: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Give the features with any logarithms taken, and mark the flat rows, which are all 0."""
        own = X[:, self.features]
        if self.floors is None or not own.size:
            return X, np.zeros(len(X), bool)
        if (is_negative := (own < 0).any(axis=0)).any():
            raise ValueError(
                f"{quoted(names[self.features[is_negative.argmax()]])} has values below 0, which "
                "have no logarithm. Give powers or amounts, or fit without --log."
            )
        X[:, self.features] = np.log(np.where(own == 0, self.floors, own))
        return X, np.count_nonzero(own, axis=1) == 0

    def ends(self, X: np.ndarray, known: Annotations, usable: np.ndarray) -> np.ndarray:
        """Give each group's own range, (groups, 2, c): NaN for one with too few rows."""
        rows = np.flatnonzero(usable)
        rows = rows[np.argsort(known.groups[rows], stable=True)]
        sizes = np.bincount(known.groups[rows], minlength=len(known.group_names))
        ends = np.full((len(sizes), 2, len(self.features)), np.nan)
        for group, own in enumerate(np.split(rows, sizes.cumsum()[:-1])):
            if len(own) >= min(_FEWEST_ROWS, sizes.max() if self.typical is None else np.inf):
                some = read(X, own[:: -(-len(own) // _MOST_ROWS)])[:, self.features]
                ends[group] = pd.DataFrame(some).quantile(list(_ENDS))
        return ends

    def settled(self, ends: np.ndarray, known: Annotations) -> tuple["GroupScaling", np.ndarray]:
        """Learn the typical range if need be, and lend it to the groups that have none."""
        typical = np.nanmedian(ends, axis=0) if self.typical is None else self.typical
        widths, usual = ends[:, 1] - ends[:, 0], typical[1] - typical[0]
        # Without logarithms, a gain changes the width too.
        is_narrow = np.mean(widths < _NARROW * usual, axis=1) >= 0.5 + (self.floors is None)
        lacks_range = is_narrow | np.isnan(widths).all(axis=1)
        if len(odd := np.flatnonzero(lacks_range)):
            names = listed([known.group_names[group] or "the table" for group in odd])
            warnings.warn(
                f"{names} is too short or too one-sided to show its own range, so it is taken to "
                "have the usual gain of the training recordings.",
                stacklevel=2,
            )
        widths[lacks_range] = 0
        return replace(self, typical=typical), np.where(widths[:, None] > 0, ends, typical)

    def rescaled(self, X: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Map some rows, given the ends of each one's group."""
        centres, halves = _middle(ends)
        X[:, self.features] = np.clip((X[:, self.features] - centres) / halves, -_CLIP, _CLIP)
        return X

    def undone(self, X: np.ndarray, ends: np.ndarray | None = None) -> np.ndarray:
        """Give rows in the units of their groups or, without those ends, of a typical group."""
        X = X.copy()
        if self.typical is not None:
            centres, halves = _middle(self.typical if ends is None else ends)
            X[:, self.features] = centres + halves * X[:, self.features]
        if self.floors is not None:
            X[:, self.features] = np.exp(X[:, self.features])
        return X


def _middle(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    halves = (ends[..., 1, :] - ends[..., 0, :]) / 2
    return ends.mean(axis=-2), np.where(halves > 0, halves, 1)


def warn_if_far(X: np.ndarray, examples: np.ndarray, names: list[str], source: str) -> None:
    """Warn of the features in which most of some rows lie far from the training rows."""
    low, high = pd.DataFrame(examples).quantile([0.01, 0.99]).to_numpy()
    start, middle, end = pd.DataFrame(X).quantile([0.01, 0.5, 0.99]).to_numpy()
    is_many, width = len(X) >= _FEWEST_ROWS, high - low
    margin = 0 if is_many else 3 * width  # a few rows may well be extreme ones
    is_far = (middle < low - margin) | (middle > high + margin)
    is_far |= (
        is_many
        & (end > start)
        & (np.abs(np.log((end - start + 1e-300) / (width + 1e-300))) > np.log(_OTHER_SPREAD))
    )
    if len(far := np.flatnonzero(is_far & (width > 0))):
        warnings.warn(
            f"Most rows of {source or 'the table'} lie far from the training rows in "
            f"{listed([names[j] for j in far])}, so their states mean little. Check that they are "
            "measured alike. For another animal or amplifier, fit again with --log and --rescale.",
            stacklevel=2,
        )
