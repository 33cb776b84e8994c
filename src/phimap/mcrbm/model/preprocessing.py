"""The fixed map from a row of X to the visible values, and back."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from phimap.mcrbm.model.incomplete import gaussian_of

_NULL = 1e-3  # a direction with less than this share of the largest deviation is rounding noise
_TAIL = 100  # Beyond the slack, the density falls as this power of the distance.
_LOG_SHIFT = np.spacing(1.0)  # the older codes' guard against the logarithm of zero


@dataclass(frozen=True)
class Preprocessing:
    """``v = (x' - center) @ forward``, where x' is x with the logarithm taken of some columns."""

    logged: np.ndarray  # (columns,) bool
    center: np.ndarray  # (columns,)
    forward: np.ndarray  # (columns, D)
    backward: np.ndarray  # (D, columns)  x' = center + v @ backward
    slack: np.ndarray | None = None  # (columns,)  how far from that subspace a row may lie
    undecided: bool = False  # whether `logged` is yet to be read off some rows
    bounds: np.ndarray | None = None  # (2, columns)  which no value of a column can pass

    @classmethod
    def by_column(cls, center: np.ndarray, scale: np.ndarray) -> "Preprocessing":
        """Give ``v = (x - center) / scale``."""
        return cls(np.zeros(len(center), bool), center, np.diag(1 / scale), np.diag(scale))

    @classmethod
    def identity(cls, n_columns: int) -> "Preprocessing":
        """Give ``v = x``."""
        return cls.by_column(np.zeros(n_columns), np.ones(n_columns))

    def then(self, second: "Preprocessing") -> "Preprocessing":
        """Follow this map, which drops no direction, by a linear one."""
        slack = None if second.slack is None else second.slack @ abs(self.backward)
        center = self.center + second.center @ self.backward
        forward, backward = self.forward @ second.forward, second.backward @ self.backward
        return Preprocessing(self.logged, center, forward, backward, slack)

    def centred(self, X: np.ndarray) -> np.ndarray:
        """Give ``x' - center`` in float64."""
        return take_logarithms(X, self.logged) - self.center

    def apply(self, X: np.ndarray) -> np.ndarray:
        """Give the visible values, in float64."""
        return self.centred(X) @ self.forward

    def stray_energy(self, X: np.ndarray) -> np.ndarray:
        """Give the energy of the dropped directions: 0 as near to the subspace as training lay."""
        if self.slack is None:
            return np.zeros(len(X))
        centred = self.centred(X)
        apart = abs(centred - centred @ self.forward @ self.backward) / self.slack
        return _TAIL * np.log(np.maximum(apart.max(axis=1), 1))

    def within_bounds(self, X: np.ndarray) -> np.ndarray:
        """Reflect values at the bounds. Unlike clipping, that piles none up there."""
        if self.bounds is None:
            return X
        low, high = self.bounds
        return np.where(low > X, 2 * low - X, np.where(high < X, 2 * high - X, X)).clip(low, high)

    def invert(self, v: np.ndarray) -> np.ndarray:
        """Give the rows that have these visible values."""
        if self.undecided:
            raise ValueError("Give from_mat logged=, to say which columns are logarithms.")
        X = self.center + v @ self.backward
        X[:, self.logged] = np.maximum(np.exp(X[:, self.logged]) - _LOG_SHIFT, 0)
        return X

    def log_jacobian(self, X: np.ndarray) -> np.ndarray:
        """Give what turns a log density of v into one of x, by length, area or volume in x."""
        logs = np.nansum(take_logarithms(X, self.logged)[:, self.logged], axis=1)
        return -self.log_volume(np.ones(X.shape[1], bool), np.eye(len(self.backward))) - logs

    def log_volume(self, known: np.ndarray, directions: np.ndarray) -> float:
        """Give the size, among some known columns, of the unit cube along some directions of v."""
        # With sorted rows and pivoting, QR is accurate however far apart the columns' scales are.
        order = np.argsort(-abs(self.backward[:, known]).max(axis=0, initial=0))
        edges = self.backward.T[known][order] @ directions
        return float(np.log(abs(linalg.qr(edges, mode="r", pivoting=True)[0].diagonal())).sum())

    def decided_by(self, X: np.ndarray) -> "Preprocessing":
        """If undecided, do as the older codes do: log each column with no negative value here."""
        if not self.undecided:
            return self
        return replace(self, logged=np.asarray(~(X < 0).any(axis=0)), undecided=False)


def take_logarithms(X: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Give a float64 copy of X with the logarithm taken of some columns."""
    X = X.astype(float)
    if logged.any():
        negative = np.flatnonzero(logged & (X < 0).any(axis=0))
        if len(negative):
            raise ValueError(
                f"The model takes the logarithm of columns {negative.tolist()}, but X has negative "
                "values there. Give X in the units of the training data."
            )
        X[:, logged] = np.log(X[:, logged] + _LOG_SHIFT)
    return X


def bounds_of(X: np.ndarray) -> np.ndarray:
    """Give 0 below amounts, and 1 or 100 above shares and percentages that come near it."""
    least, most = np.fmin.reduce(X), np.fmax.reduce(X)
    high = np.select(
        [(least >= 0) & (0.9 * top < most) & (most <= top) for top in (1, 100)], (1, 100), np.inf
    )
    return np.array([np.where(least >= 0, 0, -np.inf), high])


def whitening(X: np.ndarray, n_components: int | str) -> Preprocessing:
    """Standardise the columns, and keep their main directions, each with variance 1."""
    # In units of each column's largest value, so that no square overflows or underflows.
    size = np.fmax.reduce(abs(X)).astype(float)
    size[size == 0] = 1
    Z, has_gaps = X / size, np.isnan(X).any()
    center = np.nanmean(Z, axis=0) if has_gaps else Z.mean(axis=0)
    Z -= center
    scale = np.nanstd(Z, axis=0) if has_gaps else Z.std(axis=0)
    varies = np.fmax.reduce(Z) - np.fmin.reduce(Z) > 4 * np.finfo(float).eps
    if not varies.any():
        raise ValueError(
            f"X has nothing to learn from: its {len(X)} sample(s) are all the same. Give at least "
            "two different rows."
        )
    scale[~varies] = 1
    Z /= scale
    if has_gaps:
        mean, covariance, Z = gaussian_of(np.where(varies, Z, 0))
        center, Z = center + scale * mean, Z - mean
    else:
        covariance = Z.T @ Z / len(Z)
    variances, axes = linalg.eigh(covariance[np.ix_(varies, varies)])
    deviations, axes = np.sqrt(variances[::-1].clip(0)), axes[:, ::-1]
    if isinstance(n_components, str):
        rank = int((deviations > _NULL * deviations[0]).sum())
    else:
        rank = min(n_components, int((deviations > 1e-6 * deviations[0]).sum()))
    basis = np.zeros((X.shape[1], rank))
    basis[varies] = axes[:, :rank]
    # An eigenvector's sign is arbitrary: settle it by a direction that no symmetry ties.
    basis *= np.copysign(1, np.sqrt(np.arange(1, len(basis) + 1)) @ basis)
    slack = None
    if rank < X.shape[1]:
        seen = abs(Z - Z @ basis @ basis.T).max(axis=0)
        slack = (3 * seen + np.where(varies, 10 * _NULL * deviations[0], 1e-6)) * scale * size
    forward = basis / deviations[:rank] / (scale * size)[:, None]
    backward = (basis * deviations[:rank]).T * (scale * size)
    return Preprocessing(np.zeros(len(size), bool), center * size, forward, backward, slack)
