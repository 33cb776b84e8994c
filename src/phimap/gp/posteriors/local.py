"""The full correction: θ from all rows, and what φ misses from each query's nearest rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import Engine
from phimap.gp.posteriors.base import Moments, average_errors
from phimap.gp.posteriors.local_solves import Region, Solves, solver_for
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import ByWeights

MAX_JOINT_NEIGHBOURS = 100_000
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class LocalPosterior(ByWeights):
    """Keeps the rows but not their features, which are recomputed for each region of queries."""

    rows: RowStore
    n_neighbors: int
    skipped: int = 0  # nearest rows to pass over: 1 lets training rows pose as queries

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        xp = engine.backend.xp
        out = Moments.empty(len(z), self.weights.mean.shape[1], engine.backend)

        def store(queries: Array, _: Array, mean: Array, solves: Solves) -> None:
            out.mean[queries] = mean
            if variance:
                root = self.weights.whiten(solves.psi)
                out.set_variances(queries, solves.variance, root, self.basis.n_kernel)
                out.local_errors[queries] = average_errors(xp.flip(solves.errors, axis=1))

        self._solve(z, engine, store)
        return out.to_numpy()

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors.

        With the gains as the rows of G, the errors are ``f(Q) - G y - Ψθ``. Their covariance is
        that of ``f(Q) - G y`` under the prior, with θ's share ``ΨΨᵀ`` replaced by ``Ψ A⁻¹ Ψᵀ``.
        """
        q, k, kernel = len(z), self.n_neighbors, self.basis.kernel
        to_numpy = engine.backend.to_numpy
        used = np.unique(to_numpy(self._neighbours(engine.backend.asarray(z), engine)))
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

        def store(queries: Array, near: Array, _: Array, solves: Solves) -> None:
            queries = to_numpy(queries)
            columns[queries, :k] = np.searchsorted(used, to_numpy(near))
            gains[queries, :k], psi[queries] = to_numpy(solves.gains), to_numpy(solves.psi)

        self._solve(z, engine, store)
        places = np.arange(q).repeat(k + 1), columns.ravel()
        G = csc_array((gains.ravel(), places), shape=(q, len(points)))

        def through(part: slice) -> tuple[slice, np.ndarray]:
            prior = kernel(points, points[part])
            prior[part] += np.diag(noise[part])
            return part, G @ prior

        own = psi[:, : self.basis.n_kernel]  # the parts are not in the kernel's matrix
        total = NUMPY.subtract_outer(NUMPY.gram(self.weights.whiten(psi.copy()).T), own)
        for part, half in engine.map(through, engine.slices(len(points), 32 * len(points), 256)):
            touched = np.unique(G[:, part].indices)
            total[touched] += G[:, part][touched] @ half.T
        return (total + total.T) / 2

    def _neighbours(self, z: Array, engine: Engine) -> Array:
        """Give each query's neighbours, the nearest last."""
        backend, k = engine.backend, self.n_neighbors + self.skipped
        parts = engine.slices(len(z), 16 * k * (1 + z.shape[1]), 256)
        found = engine.map(lambda part: backend.nearest(self.rows.indexes, z[part], k), parts)
        return backend.xp.flip(backend.xp.concat(list(found))[:, self.skipped :], axis=1)

    def _regions(self, z: np.ndarray, engine: Engine) -> Iterator[tuple[Array, ...]]:
        """Yield near queries' numbers and rows, their neighbours, and each one's places in those.

        A group is as large as the memory for the neighbours' features allows.
        """
        backend = engine.backend
        most_rows = engine.memory * 0.7 // (8 * (self.basis.size + z.shape[1]))
        most_queries = max(1, engine.memory // (160 * self.n_neighbors))
        rows, most = backend.asarray(z), min(most_queries, _QUERIES_AT_ONCE * backend.batch_factor)
        order = backend.asarray(np.concatenate(backend.split_rows(rows, most)))
        for start in range(0, len(z), most_queries):
            queries = order[start : start + most_queries]
            pending = [(queries, self._neighbours(rows[queries], engine))]
            while pending:
                queries, near = pending.pop()
                used, places = _distinct(near, len(self.rows))
                if len(used) + len(queries) > most_rows and (half := len(queries) // 2):
                    pending += [(queries[half:], near[half:]), (queries[:half], near[:half])]
                else:
                    yield queries, rows[queries], used, places

    def _region(self, used: Array, z: Array, engine: Engine) -> Region:
        backend, rows = engine.backend, self.rows.take(used)
        points, zeros = backend.xp.concat([rows.z, z]), backend.zeros((len(z), rows.Y.shape[1]))
        phi = backend.zeros((len(points), self.basis.size))
        residuals = backend.xp.concat([rows.Y, zeros])

        def fill(part: slice) -> None:
            phi[part] = self.basis(points[part])
            residuals[part] -= phi[part] @ backend.constant(self.weights.mean)

        engine.each(fill, engine.slices(len(points), 160 * self.basis.size, 512))
        return Region(points, phi, residuals, backend.xp.concat([rows.noise, zeros[:, 0]]))

    def _solve(self, z: np.ndarray, engine: Engine, store: Callable[..., None]) -> None:
        """Call ``store(queries, neighbours, means, solves)``, in threads, until all are done."""
        xp, solver = engine.backend.xp, solver_for(self.basis, engine.backend)

        def solve_region(queries: Array, rows: Array, used: Array, places: Array) -> None:
            region = self._region(used, rows, engine)
            own = len(used) + xp.arange(len(queries), device=places.device)
            members = xp.concat([places, own[:, None]], axis=1)

            def one(part: slice) -> None:
                solves = solver.solve(self.basis, region, members[part])
                local = (solves.gains[:, None] @ region.residuals[places[part]])[:, 0]
                mean = local - region.residuals[own[part]]
                store(queries[part], used[places[part]], mean, solves)

            each = solver.bytes_a_query(self.n_neighbors, self.basis.size)
            engine.each(one, engine.slices(len(queries), each, _QUERIES_AT_ONCE), "Predicting")

        for group in self._regions(z, engine):
            solve_region(*group)


def _distinct(numbers: Array, n: int) -> tuple[Array, Array]:
    """Give the distinct numbers below n, and each one's place in them; for many, with no sort."""
    xp = backend_of(numbers).xp
    if 20 * numbers.shape[0] * numbers.shape[1] < n:
        return xp.unique_inverse(numbers)
    is_used = xp.zeros(n, dtype=xp.bool, device=numbers.device)
    is_used[numbers] = True
    return xp.nonzero(is_used)[0], (xp.cumsum(is_used, 0) - 1)[numbers]
