"""A row's known values confine it to a flat subspace. A mixture of Gaussians on such flats."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import logsumexp, softmax

from phimap.mcrbm.model.incomplete import by_count
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.sampling.jumps import Mixture


class Flats(NamedTuple):
    """The points ``point + basis @ t`` of some rows, each with g free directions."""

    rows: np.ndarray  # (n,)  their numbers
    points: np.ndarray  # (n, D)
    bases: np.ndarray  # (n, D, g)  orthonormal

    def project(self, directions: np.ndarray) -> np.ndarray:
        """Keep the part of some directions, (count·n, D), that lies along the flats."""
        own = directions.reshape(-1, *self.points.shape).swapaxes(0, 1)
        return (own @ self.bases @ self.bases.mT).swapaxes(0, 1).reshape(directions.shape)


def flats_of_columns(Z: np.ndarray, width: int) -> Iterator[Flats]:
    """Yield those along which the gaps move, in blocks for `width` values of work a column."""
    gaps, d = np.isnan(Z), Z.shape[1]
    for g, rows in by_count(gaps.sum(axis=1), d * width):
        at = np.nonzero(gaps[rows])[1].reshape(len(rows), 1, g)
        yield Flats(rows, np.nan_to_num(Z[rows]), 1.0 * (at == np.arange(d)[:, None]))


def flats_of(X: np.ndarray, steps: Preprocessing) -> Iterator[Flats]:
    """Yield those of the visible values.

    Where columns depend on each other, the known values may be more than enough. The point then
    fits them by least squares.
    """
    known, scale = ~np.isnan(X), np.linalg.norm(steps.backward, axis=0)
    scale[scale == 0] = np.inf  # A constant column says nothing about v.
    edges, values = steps.backward / scale, np.where(known, steps.centred(X), 0) / scale
    patterns, which = np.unique(known, axis=0, return_inverse=True)
    U, s, Vt = np.linalg.svd(patterns[:, None, :] * edges, full_matrices=False)
    is_fixed = s > s[:, :1] * (1e-3 if len(edges) < np.isfinite(scale).sum() else 1e-12)
    solvers = U * np.divide(is_fixed, s + ~is_fixed)[:, None] @ Vt
    for g, rows in by_count((~is_fixed).sum(axis=1)[which], 1):
        points = (solvers[which[rows]] @ values[rows, :, None])[..., 0]
        yield Flats(rows, points, U[which[rows], :, len(edges) - g :])


def nearest_rows(X: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """Fill the gaps so that each row lies as near to the kept subspace as it can."""
    X, gappy = X.astype(float), np.flatnonzero(np.isnan(X).any(axis=1))
    for some, points, _ in flats_of(X[gappy], steps) if len(gappy) else ():
        X[gappy[some]] = np.where(np.isnan(own := X[gappy[some]]), steps.invert(points), own)
    return X


def log_volumes_lost(X: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """Give what each row's gaps add to the log Jacobian of a complete row."""
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    out = np.full(
        len(patterns), steps.log_volume(np.ones(X.shape[1], bool), np.eye(len(steps.backward)))
    )
    for i, known in enumerate(patterns):
        if known.any():
            (flats,) = flats_of(np.where(known, 1.0, np.nan)[None], steps)
            out[i] -= steps.log_volume(known, null_space(flats.bases[0].T))
    return out[which]


class Restricted(NamedTuple):
    """Each of a mixture's K Gaussians, on each of some flats."""

    flats: Flats
    logs: np.ndarray  # (n, K)  of its mass there
    centres: np.ndarray  # (n, K, g)  its mean of t
    roots: np.ndarray  # (n, K, g, g)  of its covariance of t

    @classmethod
    def of(cls, mixture: Mixture, flats: Flats) -> "Restricted":
        """Complete the square in t."""
        inverses, (_, D, g) = mixture.inverses, flats.bases.shape
        apart = ((mixture.means[:, None] - flats.points) @ inverses.mT).swapaxes(0, 1)
        slopes = inverses @ flats.bases[:, None]
        roots = np.linalg.inv(np.linalg.cholesky(slopes.mT @ slopes)).mT
        centres = roots @ (roots.mT @ (slopes.mT @ apart[..., None]))
        left = apart - (slopes @ centres)[..., 0]
        logs = mixture.logs + np.log(np.linalg.diagonal(roots)).sum(axis=2)
        logs -= (np.vecdot(left, left) + (D - g) * np.log(2 * np.pi)) / 2
        return cls(flats, logs, centres[..., 0], roots)

    def log_mass(self) -> np.ndarray:
        """Give the log density of what is known of each row."""
        return np.asarray(logsumexp(self.logs, axis=1))

    def mean(self) -> np.ndarray:
        """Give the mixture's mean on each flat."""
        t = softmax(self.logs, axis=1)[:, None] @ self.centres
        return self.flats.points + (t @ self.flats.bases.mT)[:, 0]

    def draw(self, uniform: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Give draws (count, n, D) from noise (count, n) and (count, n, g), where n may be 1."""
        ends = softmax(self.logs, axis=1).cumsum(axis=1)[:, :-1]
        picked = np.arange(len(ends)), (uniform[..., None] > ends).sum(axis=2)
        t = self.centres[picked] + np.vecdot(self.roots[picked], normal[..., None, :])
        return self.flats.points + (t.swapaxes(0, 1) @ self.flats.bases.mT).swapaxes(0, 1)
