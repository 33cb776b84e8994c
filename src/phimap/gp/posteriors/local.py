"""The full correction: θ from all rows, and what φ misses from each query's nearest rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import Engine
from phimap.gp.factor import Factorise, without_waiting
from phimap.gp.groups import Members
from phimap.gp.posteriors.base import Errors, Moments, Observed, Posterior, RowErrors
from phimap.gp.posteriors.fading import N_LOCAL_ERRORS, average_errors, blur, distances_to
from phimap.gp.posteriors.local_solves import Neighbourhoods, Region, Solves, solver_for
from phimap.gp.posteriors.store import RowStore
from phimap.gp.posteriors.weights import ByWeights, WeightPosterior, downdated, gather_evidence
from phimap.kernels.waves import Waves

MAX_JOINT_NEIGHBOURS = 100_000
USUAL_NEIGHBOURS = 128
_QUERIES_AT_ONCE = 64


class Answer(NamedTuple):
    """What their neighbours say of q queries."""

    queries: Array  # (q,)  their numbers
    near: Array  # (q, k)  their neighbours' numbers, the nearest last
    distances: Array  # (q, k)  the nearest first
    mean: Array  # (q, t)
    solves: Solves


@dataclass(frozen=True)
class LocalPosterior(ByWeights):
    """Keeps the rows but not their features, which are recomputed for each region of queries."""

    rows: RowStore
    n_neighbors: int

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        return self._moments(z, engine, variance)[0]

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Skip each row among its own neighbours, and take out of θ what it adds to them."""
        others = replace(self, n_neighbors=min(self.n_neighbors, len(self.rows) - 1))
        found, rest = others._moments(rows.z, engine, True, places)
        of_theta = np.maximum(found.variance - rest, 0)
        return downdated(rows, found._replace(variance=of_theta), rest, rest + rows.noise)

    def _moments(
        self, z: np.ndarray, engine: Engine, variance: bool, without: Array = None
    ) -> tuple[Moments, np.ndarray]:
        """Also give the variances that are left if θ is known.

        `without` names a row for each query that it may not consult.
        """
        xp, rest = engine.backend.xp, engine.backend.zeros((len(z),))
        out = Moments.empty(len(z), self.weights.mean.shape[1], engine.backend)

        def store(answer: Answer) -> None:
            queries, _, distances, mean, solves = answer
            out.mean[queries] = mean
            if variance:
                root, rest[queries] = self.weights.whiten(solves.psi), solves.variance
                out.set_variances(queries, solves.variance, root, self.basis.n_kernel)
                errors, distances = xp.flip(solves.errors, axis=1), distances[:, :N_LOCAL_ERRORS]
                out.local_errors[queries] = average_errors(errors, distances)

        self.solve(z, engine, store, N_LOCAL_ERRORS if variance else 0, without)
        return out.to_numpy(), np.maximum(engine.backend.to_numpy(rest), 0)

    def surrogate(self, engine: Engine) -> "LocalSurrogate":
        """Give the form in which to search for rows to measure."""
        return LocalSurrogate(self, self, engine)

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Turn functions from the kernel's prior into draws of the predictions' errors."""

        def condition(rows: Observed) -> LocalPosterior:
            theta = WeightPosterior.of(gather_evidence(self.basis, rows, engine, corrected=True))
            return replace(self, weights=theta, rows=RowStore().plus(rows))

        return RowErrors(self.basis, self.rows.whole(), waves, condition, rng, engine)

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

        def store(answer: Answer) -> None:
            queries, near, solves = to_numpy(answer.queries), answer.near, answer.solves
            columns[queries, :k] = np.searchsorted(used, to_numpy(near))
            gains[queries, :k], psi[queries] = to_numpy(solves.gains), to_numpy(solves.psi)

        self.solve(z, engine, store)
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

    @cached_property
    def _members(self) -> Members:
        assert self.basis.effects is not None
        return Members.of(self.rows.parts, self.basis.effects.column)

    @property
    def _from_group(self) -> int:
        """The most neighbours that are taken from a query's group, however far they lie."""
        return 0 if self.basis.effects is None else self.n_neighbors // 2

    def _neighbours(self, z: Array, engine: Engine, without: Array = None) -> Array:
        """Give each query's neighbours, the nearest last. Its group's rows count as the nearest."""
        backend, xp, k = engine.backend, engine.backend.xp, self.n_neighbors + (without is not None)

        def search(part: slice) -> Array:
            near = engine.nearest(self.rows.indexes, z[part], k)
            if self.basis.effects is None or not self._from_group:
                return near
            near, codes = map(backend.to_numpy, (near, z[part, self.basis.effects.column]))
            return backend.asarray(self._members.ahead_of(near, codes, self._from_group))

        parts = engine.slices(len(z), k * (16 + 16 * z.shape[1] + self._from_group), 256)
        near = xp.concat(list(engine.map(search, parts)))
        if without is not None:
            is_past = xp.cumsum(near[:, :-1] == without[:, None], 1) > 0
            near = xp.where(is_past, near[:, 1:], near[:, :-1])
        return xp.flip(near, axis=1)

    def regions(
        self, z: np.ndarray, engine: Engine, without: Array = None
    ) -> Iterator[tuple[Array, ...]]:
        """Yield near queries' numbers and rows, their neighbours, and each one's places in those.

        A region is as large as the memory for the neighbours' features allows.
        """
        backend = engine.backend
        most_rows = engine.memory * 0.7 // (8 * (self.basis.size + z.shape[1]))
        most_queries = max(1, engine.memory // (160 * self.n_neighbors))
        rows, most = backend.asarray(z), min(most_queries, _QUERIES_AT_ONCE * backend.batch_factor)
        order = backend.asarray(np.concatenate(backend.split_rows(rows, most)))
        for start in range(0, len(z), most_queries):
            queries = order[start : start + most_queries]
            own = None if without is None else backend.asarray(without)[queries]
            pending = [(queries, self._neighbours(rows[queries], engine, own))]
            while pending:
                queries, near = pending.pop()
                used, places = _distinct(near, len(self.rows))
                if len(used) + len(queries) > most_rows and (half := len(queries) // 2):
                    pending += [(queries[half:], near[half:]), (queries[:half], near[:half])]
                else:
                    yield queries, rows[queries], used, places

    def region(self, used: Array, z: Array, engine: Engine) -> Region:
        """Give the stored rows with these numbers and then some queries, with their features."""
        backend, rows = engine.backend, self.rows.take(used)
        points, zeros = backend.xp.concat([rows.z, z]), backend.zeros((len(z), rows.Y.shape[1]))
        phi = backend.zeros((len(points), self.basis.size))
        residuals = backend.xp.concat([rows.Y, zeros])

        def fill(part: slice) -> None:
            phi[part] = self.basis(points[part])
            residuals[part] -= phi[part] @ backend.constant(self.weights.mean)

        engine.each(fill, engine.slices(len(points), 160 * self.basis.size, 512))
        return Region(points, phi, residuals, backend.xp.concat([rows.noise, zeros[:, 0]]))

    def solve(
        self,
        z: np.ndarray,
        engine: Engine,
        store: Callable[[Answer], None],
        n_errors: int = 0,
        without: Array = None,
    ) -> None:
        """Call `store`, in threads, until all queries are answered."""
        xp, solver = engine.backend.xp, solver_for(self.basis, engine.backend)
        can_leave = self.n_neighbors < len(self.rows)

        def solve_region(queries: Array, rows: Array, used: Array, places: Array) -> None:
            region = self.region(used, rows, engine)
            own = len(used) + xp.arange(len(queries), device=places.device)
            members = xp.concat([places, own[:, None]], axis=1)

            def one(part: slice, factorise: Factorise) -> None:
                distances = distances_to(region.z[xp.flip(places[part], axis=1)], rows[part])
                # The rows of the query's own group count as near, so that they never fade.
                if m := self._from_group:
                    distances[:, :m] = xp.minimum(distances[:, :m], distances[:, m, None])
                added = xp.flip(blur(distances), axis=1) * can_leave
                asked = Neighbourhoods(members[part], added, min(n_errors, self.n_neighbors))
                solves = solver.solve(self.basis, region, asked, factorise)
                local = (solves.gains[:, None] @ region.residuals[places[part]])[:, 0]
                mean = local - region.residuals[own[part]]
                store(Answer(queries[part], used[places[part]], distances, mean, solves))

            each = solver.bytes_a_query(self.n_neighbors, self.basis.size)
            parts = engine.slices(len(queries), each, _QUERIES_AT_ONCE)
            without_waiting(
                lambda how: engine.each(lambda part: one(part, how), parts, "Predicting")
            )

        for each in self.regions(z, engine, without):
            solve_region(*each)


class LocalSurrogate(NamedTuple):
    """A surrogate past the exact path. New rows correct what φ misses, whatever the correction."""

    asked: Posterior
    grown: LocalPosterior  # which takes the new rows
    engine: Engine

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the means and the variances: (2, 1, q)."""
        moments = self.asked.moments(z, self.engine)
        return np.array([moments.mean.T, moments.variance[None]])

    def given(self, rows: list[Observed]) -> "LocalSurrogate":
        """Condition on new rows."""
        old, (new,) = self.grown, rows
        evidence = gather_evidence(old.basis, new, self.engine, corrected=True)
        theta, stored = WeightPosterior.of(evidence + old.weights.evidence), old.rows.plus(new)
        grown = replace(old, weights=theta, rows=stored)
        asked = replace(grown, n_neighbors=min(old.n_neighbors, len(stored)))
        return LocalSurrogate(asked, grown, self.engine)


def _distinct(numbers: Array, n: int) -> tuple[Array, Array]:
    """Give the distinct numbers below n, and each one's place in them; for many, with no sort."""
    xp = backend_of(numbers).xp
    if 20 * numbers.shape[0] * numbers.shape[1] < n:
        return xp.unique_inverse(numbers)
    is_used = xp.zeros(n, dtype=xp.bool, device=numbers.device)
    is_used[numbers] = True
    return xp.nonzero(is_used)[0], (xp.cumsum(is_used, 0) - 1)[numbers]
