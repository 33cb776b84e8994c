"""The full correction: θ from all rows, and what φ misses from each query's nearest rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from phimap.compute.backend import NUMPY, Searcher
from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.features.base import Basis
from phimap.gp.kept import Kept
from phimap.gp.local_solves import Region, Solves, bytes_a_query, solve
from phimap.gp.posterior import Moments, Weights, summarise

MAX_JOINT_NEIGHBOURS = 100_000
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class LocalPosterior:
    """Keeps the rows but not their features, which are recomputed for each region of queries."""

    basis: Basis
    weights: Weights
    rows: Kept
    n_neighbors: int
    skipped: int = 0  # nearest rows to pass over: 1 lets training rows pose as queries

    @property
    def log_likelihood(self) -> float:
        """The log density of the training targets, with the blocks' residuals independent."""
        return self.weights.log_likelihood

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        backend = engine.backend
        out = Moments.empty(len(z), self.weights.mean.shape[1])

        def store(queries: np.ndarray, _: np.ndarray, mean: np.ndarray, solves: Solves) -> None:
            out.mean[queries] = mean
            if variance:
                root = self.weights.whiten(solves.psi)
                total = backend.xp.clip(solves.variance, 0, None) + backend.xp.vecdot(root, root)
                out.variance[queries] = backend.to_numpy(total)
                out.surprise[queries] = summarise(backend.to_numpy(solves.errors)[:, ::-1])

        self._solve(z, engine, store)
        return out

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors.

        With the gains as the rows of G, the errors are ``f(Q) - G y - Ψθ``. Their covariance is
        that of ``f(Q) - G y`` under the prior, with θ's share ``ΨΨᵀ`` replaced by ``Ψ A⁻¹ Ψᵀ``.
        """
        q, k, kernel = len(z), self.n_neighbors, self.basis.kernel
        used = np.unique(self._neighbours(z, engine.backend.searcher(self.rows.indexes), engine))
        if len(used) > MAX_JOINT_NEIGHBOURS:
            raise ValueError(
                f"These {q:,} queries have {len(used):,} different neighbours; the limit for a "
                f"joint covariance or sample is {MAX_JOINT_NEIGHBOURS:,}. Ask for fewer at once."
            )
        # Each error is one combination of its neighbours and its query.
        rows = self.rows.take(used)
        points, noise = np.vstack([rows.z, z]), np.concatenate([rows.noise, np.zeros(q)])
        columns, gains = np.empty((q, k + 1), np.intp), np.full((q, k + 1), -1.0)
        columns[:, k] = len(used) + np.arange(q)
        psi = np.empty((q, self.basis.size))

        def store(queries: np.ndarray, near: np.ndarray, _: np.ndarray, solves: Solves) -> None:
            columns[queries, :k] = np.searchsorted(used, near)
            gains[queries, :k] = engine.backend.to_numpy(solves.gains)
            psi[queries] = engine.backend.to_numpy(solves.psi)

        self._solve(z, engine, store)
        places = np.arange(q).repeat(k + 1), columns.ravel()
        G = csc_array((gains.ravel(), places), shape=(q, len(points)))

        def through(part: slice) -> tuple[slice, np.ndarray]:
            prior = kernel(points, points[part])
            prior[part] += np.diag(noise[part])
            return part, G @ prior

        total = NUMPY.subtract_outer(NUMPY.gram(self.weights.whiten(psi.copy()).T), psi)
        for part, half in engine.map(through, engine.slices(len(points), 32 * len(points), 256)):
            touched = np.unique(G[:, part].indices)
            total[touched] += G[:, part][touched] @ half.T
        return (total + total.T) / 2

    def _neighbours(self, z: np.ndarray, search: Searcher, engine: Engine) -> np.ndarray:
        """Give each query's neighbours, the nearest last."""
        parts = engine.slices(len(z), 16 * self.n_neighbors, 256)
        k = self.n_neighbors + self.skipped
        found = engine.map(lambda part: search(z[part], k), parts)
        return np.vstack(list(found))[:, self.skipped :][:, ::-1]

    def _regions(self, z: np.ndarray, engine: Engine) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield groups of near queries, all their neighbours, and each one's places among those.

        A group is as large as the memory for the neighbours' features allows.
        """
        most_rows = engine.memory * 0.7 // (8 * (self.basis.size + z.shape[1]))
        most_queries = max(1, engine.memory // (160 * self.n_neighbors))
        order = np.concatenate(split_rows(z, min(most_queries, _QUERIES_AT_ONCE)))
        search = engine.backend.searcher(self.rows.indexes)
        for start in range(0, len(z), most_queries):
            queries = order[start : start + most_queries]
            pending = [(queries, self._neighbours(z[queries], search, engine))]
            while pending:
                queries, near = pending.pop()
                used, places = _distinct(near, len(self.rows))
                if len(used) + len(queries) > most_rows and (half := len(queries) // 2):
                    pending += [(queries[half:], near[half:]), (queries[:half], near[:half])]
                else:
                    yield queries, used, places

    def _region(self, used: np.ndarray, z: np.ndarray, engine: Engine) -> Region:
        backend, rows = engine.backend, self.rows.take(used)
        points = backend.asarray(np.vstack([rows.z, z]))
        shape = len(points), self.basis.size
        phi = backend.xp.empty(shape, dtype=points.dtype, device=points.device)
        residuals = backend.asarray(np.vstack([rows.Y, np.zeros((len(z), rows.Y.shape[1]))]))

        def fill(part: slice) -> None:
            phi[part] = self.basis(points[part])
            residuals[part] -= phi[part] @ backend.asarray(self.weights.mean)

        engine.each(fill, engine.slices(len(points), 160 * self.basis.size, 512))
        return Region(points, phi, residuals, backend.asarray(np.r_[rows.noise, np.zeros(len(z))]))

    def _solve(self, z: np.ndarray, engine: Engine, store: Callable[..., None]) -> None:
        """Call ``store(queries, neighbours, means, solves)``, in threads, until all are done."""
        backend = engine.backend

        def solve_region(queries: np.ndarray, used: np.ndarray, places: np.ndarray) -> None:
            region = self._region(used, z[queries], engine)
            members = np.column_stack([places, len(used) + np.arange(len(queries))])

            def one(part: slice) -> None:
                rows = backend.asarray(members[part])
                solves = solve(self.basis.kernel, region, rows)
                local = (solves.gains[:, None] @ region.residuals[rows[:, :-1]])[:, 0]
                mean = backend.to_numpy(local - region.residuals[rows[:, -1]])
                store(queries[part], used[places[part]], mean, solves)

            each = bytes_a_query(self.basis.kernel, backend, self.n_neighbors, self.basis.size)
            parts = engine.slices(len(queries), each, _QUERIES_AT_ONCE)
            engine.each(one, parts, "Predicting")

        for group in self._regions(z, engine):
            solve_region(*group)


def _distinct(numbers: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Give what ``np.unique`` and its inverse give for numbers below n; for many, with no sort."""
    if 20 * numbers.size < n:
        return np.unique(numbers, return_inverse=True)
    is_used = np.zeros(n, bool)
    is_used[numbers] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[numbers]
