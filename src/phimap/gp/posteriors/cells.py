"""The full correction solved once for each cell of near rows, and blended between the cells.

With U the rows nearest a cell's centre and ``α = R_UU⁻¹ (y - Φθ)_U``, the cell's mean is
``φ(x)ᵀθ + r(x, U) α = φ(x)ᵀ(θ - Φ_Uᵀα) + k(x, U) α``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import NUMPY, Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index, split_rows
from phimap.compute.threads import blas_settings
from phimap.features.base import residual_matrix, residual_variance
from phimap.gp.factor import Factorise, add_to_diagonal, without_waiting
from phimap.gp.posteriors.base import Moments, Observed, OwnMember, Surrogate
from phimap.gp.posteriors.fading import N_LOCAL_ERRORS, average_errors, distances_to, edge_weights
from phimap.gp.posteriors.local import LocalPosterior
from phimap.gp.posteriors.local_solves import Region

_ROWS_A_CELL = 64
REACH = 3  # a cell consults so many times a query's neighbours, since queries lie off its centre
_BLENDED = 3
# A cell has no weight past this share of the way from the nearest centre to the first that is left
# out. A wider blend is hardly more accurate, and asks twice as many cells.
_BAND = 0.4


class Cells(NamedTuple):
    """All that the means need. The factors would take gigabytes, so variances repeat them."""

    centres: np.ndarray  # (c, d)
    members: np.ndarray  # (c, u)  row numbers
    alpha: np.ndarray  # (c, u, t)
    theta: np.ndarray  # (c, m, t)  θ, less Φ_Uᵀα for the kernel's features


class _Solved(NamedTuple):
    """A stack of cells, factorised."""

    numbers: np.ndarray  # (b,)  among the cells that were asked for
    members: Array  # (b, u)
    rows: Region  # (b, u, ·)
    lower: Array  # (b, u, u)  the Cholesky factors of R_UU
    alpha: Array  # (b, u, t)


class _Blend(NamedTuple):
    """Which cells answer each query. A slot is a place in the flattened `cells`."""

    cells: np.ndarray  # (q, blended)
    weights: np.ndarray  # (q, blended)  that add up to 1
    asked: np.ndarray  # the cells that have some weight, the busiest first
    slots: np.ndarray  # those of each asked cell in turn
    starts: np.ndarray  # (asked,)  in `slots`
    counts: np.ndarray  # (asked,)

    @classmethod
    def of(cls, index: Index, z: Array, engine: Engine) -> "_Blend":
        """Weigh each query's nearest centres."""
        backend, k = engine.backend, min(_BLENDED + 1, len(index.rows))
        parts = engine.slices(len(z), 64 * k * z.shape[1], 4096)

        def nearest(part: slice) -> tuple[Array, Array]:
            near = engine.nearest([index], z[part], k)
            distances = distances_to(backend.constant(index.rows)[near], z[part])
            return near[:, :_BLENDED], edge_weights(distances, 0)[:, :_BLENDED]

        found = zip(*engine.map(nearest, parts), strict=True)
        cells, weights = (backend.to_numpy(backend.xp.concat(each)) for each in found)
        weights = np.maximum(weights - (1 - _BAND), 0)
        slots = np.flatnonzero(weights)
        slots = slots[np.argsort(cells.ravel()[slots], kind="stable")]
        counts = np.bincount(cells.ravel()[slots])
        asked = np.flatnonzero(counts)
        asked = asked[np.argsort(-counts[asked], kind="stable")]
        weights /= weights.sum(axis=1, keepdims=True)
        return cls(cells, weights, asked, slots, (counts.cumsum() - counts)[asked], counts[asked])

    def stacks(self, slot_bytes: int, engine: Engine) -> Iterator[slice]:
        """Cut the asked cells into runs, each with about as many slots as a batch holds."""
        start, most = 0, engine.slices(len(self.slots), slot_bytes, 256)[0].stop
        while start < len(self.asked):
            yield slice(start, start := start + max(most // self.counts[start], 1))

    def batches(self, numbers: np.ndarray | slice, slot_bytes: int, engine: Engine) -> list[Array]:
        """Give the slots of some asked cells, a row for each. Short rows repeat their last."""
        starts, counts = self.starts[numbers, None], self.counts[numbers, None]
        slots = self.slots[starts + np.minimum(np.arange(counts.max()), counts - 1)]
        parts = engine.slices(slots.shape[1], len(slots) * slot_bytes, 256)
        return [engine.backend.asarray(slots[:, part]) for part in parts]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Average the slots' values over each query's cells."""
        each = values.reshape(*self.weights.shape, *values.shape[1:])
        return np.einsum("qc,qc...->q...", self.weights, each)


@dataclass(frozen=True)
class CellPosterior(OwnMember):
    """Solves its cells when they are first needed, so that many updates in a row pay once."""

    local: LocalPosterior
    size: int  # the rows that a cell consults
    known: list[Cells]  # empty until then

    @property
    def log_likelihood(self) -> float:
        """The log density of the training targets, with the blocks' residuals independent."""
        return self.local.log_likelihood

    def coefficients(self) -> np.ndarray:
        """Give the posterior mean of θ."""
        return self.local.coefficients()

    @property
    def best(self) -> LocalPosterior:
        """The posterior that the cells approximate. A blend has no joint errors of its own."""
        return self.local

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some stored rows without itself, by its own neighbours."""
        return self.local.without_each(rows, places, engine)

    def surrogate(self, engine: Engine) -> Surrogate:
        """Search without the cells, which each new row would have to solve again."""
        return self.local.surrogate(engine)

    @cached_property
    def _z(self) -> np.ndarray:
        parts = self.local.rows.parts
        return parts[0].z if len(parts) == 1 else np.concatenate([part.z for part in parts])

    @cached_property
    def _whitening(self) -> np.ndarray:
        # On some processors BLAS multiplies by a triangle several times as fast as it solves.
        return NUMPY.invert_lower(self.local.weights.lower)

    @cached_property
    def _centres(self) -> Index:
        if self.known:
            return Index(self.known[0].centres)
        z = self._z
        return Index(np.array([z[cell].mean(axis=0) for cell in split_rows(z, _ROWS_A_CELL)]))

    def cells(self, engine: Engine) -> Cells:
        """Give the solutions of all cells."""
        if self.known:
            return self.known[0]
        backend, centres, mean = engine.backend, self._centres.rows, self.local.weights.mean
        members = backend.asarray(np.zeros((len(centres), self.size), np.int64))
        alpha = backend.zeros((len(centres), self.size, mean.shape[1]))
        theta = backend.zeros((len(centres), *mean.shape)) + backend.constant(mean)
        m = self.local.basis.n_kernel  # the parts leave no residual

        def store(solved: _Solved) -> None:
            at = backend.asarray(solved.numbers)
            members[at], alpha[at] = solved.members, solved.alpha
            # An assignment, because the work is done again if a factorisation fails.
            taken = solved.rows.phi[..., :m].mT @ solved.alpha
            theta[at, :m] = backend.constant(mean)[:m] - taken

        self._solve(centres, engine, store, "Solving cells")
        members, alpha, theta = map(backend.to_numpy, (members, alpha, theta))
        self.known.append(Cells(centres, members.astype(np.int32), alpha, theta))
        return self.known[0]

    @blas_settings()
    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own. The blend of the cells' variances bounds the true one."""
        queries, t = engine.backend.asarray(z), self.local.weights.mean.shape[1]
        blend = _Blend.of(self._centres, queries, engine)
        if not variance:
            mean = self._means(queries, blend, engine)
            return Moments.empty(len(z), t, NUMPY)._replace(mean=mean)
        out = Moments.empty(blend.cells.size, t, engine.backend)

        def store(solved: _Solved) -> None:
            inverse = engine.backend.invert_lower(solved.lower)
            errors = solved.alpha**2 / engine.backend.xp.sum(inverse**2, axis=1)[:, :, None]
            slot_bytes = 64 * (self.size + self.local.basis.size)
            for slots in blend.batches(solved.numbers, slot_bytes, engine):
                own = queries[slots // blend.cells.shape[1]]
                self._predict(solved, inverse, errors, own, out, slots.reshape(-1))

        self._solve(self._centres.rows[blend.asked], engine, store, "Predicting")
        return Moments(*(blend(each) for each in out.to_numpy()))

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the covariance that has these variances and the full correction's correlations."""
        joint = self.local.covariance(z, engine)
        scale = np.sqrt(self.moments(z, engine).variance / np.maximum(joint.diagonal(), 1e-300))
        return joint * scale * scale[:, None]

    def _means(self, queries: Array, blend: _Blend, engine: Engine) -> np.ndarray:
        backend, basis, cells = engine.backend, self.local.basis, self.cells(engine)
        z, members, alpha, theta = map(backend.constant, (self._z, *cells[1:]))
        by_slot = backend.zeros((blend.cells.size, alpha.shape[2]))
        by_query = backend.zeros((len(queries), alpha.shape[2]))
        asked, near, weights = map(backend.asarray, (blend.asked, blend.cells, blend.weights))

        def near_rows(part: slice) -> None:
            rows = backend.xp.take(z, members[asked[part]].reshape(-1), axis=0)
            rows, own = rows.reshape(-1, self.size, z.shape[1]), alpha[asked[part]]
            for slots in blend.batches(part, 32 * self.size, engine):
                across = basis.kernel(queries[slots // near.shape[1]], rows)
                by_slot[slots] = across @ own

        def features(part: slice) -> None:
            each = basis(queries[part])[:, None, None] @ theta[near[part]]
            by_query[part] = (weights[part, None] @ each[:, :, 0])[:, 0]

        engine.each(near_rows, [*blend.stacks(8 * self.size * (4 + z.shape[1]), engine)])
        row_bytes = 32 * basis.size * (1 + alpha.shape[2])
        engine.each(features, engine.slices(len(queries), row_bytes, 256), "Predicting")
        return backend.to_numpy(by_query) + blend(backend.to_numpy(by_slot))

    def _predict(
        self, solved: _Solved, inverse: Array, errors: Array, z: Array, out: Moments, slots: Array
    ) -> None:
        """Fill the slots of queries z, which are (cells, queries, d)."""
        backend, basis, weights = backend_of(z), self.local.basis, self.local.weights
        xp, rows, flat, m = backend.xp, solved.rows, z.reshape(len(slots), -1), basis.n_kernel
        phi = basis(flat)
        across = basis.kernel(z, rows.z)
        across -= phi.reshape(*z.shape[:2], -1)[..., :m] @ rows.phi[..., :m].mT
        local = (across @ solved.alpha).reshape(len(slots), -1)
        out.mean[slots] = phi @ backend.constant(weights.mean) + local

        half = backend.multiply_rows(inverse, across)
        left = residual_variance(basis, flat, phi) - xp.vecdot(half, half).reshape(-1)
        gains = backend.multiply_rows(inverse, half, transposed=True)
        phi -= (gains @ rows.phi).reshape(phi.shape)
        root = backend.multiply_rows(backend.constant(self._whitening), phi)
        out.set_variances(slots, left, root, m)

        squared = backend.squared_distances(z, rows.z).reshape(len(slots), -1)
        near = xp.argsort(squared, axis=1, stable=False)[:, :N_LOCAL_ERRORS]
        cell = xp.arange(len(slots), device=slots.device)[:, None] // z.shape[1]
        distances = xp.sqrt(xp.take_along_axis(squared, near, axis=1))
        out.local_errors[slots] = average_errors(errors[cell, near], distances)

    def _solve(
        self, centres: np.ndarray, engine: Engine, use: Callable[[_Solved], None], label: str
    ) -> None:
        """Factorise the cells about some centres, and call `use` on each stack, in threads."""
        backend, wide = engine.backend, replace(self.local, n_neighbors=self.size)
        parts_bytes = 64 * self.size * (self.size + wide.basis.size)

        def solve_group(numbers: np.ndarray, region: Region, used: Array, places: Array) -> None:
            def one(part: slice, factorise: Factorise) -> None:
                rows = Region(*(each[places[part]] for each in region))
                r = add_to_diagonal(residual_matrix(wide.basis, rows.z, rows.phi), rows.noise)
                lower = factorise(r)
                half = backend.solve_lower(lower, rows.residuals)
                alpha = backend.solve_lower(lower, half, transposed=True)
                use(_Solved(numbers[part], used[places[part]], rows, lower, alpha))

            parts = engine.slices(len(numbers), parts_bytes, most=1)
            without_waiting(lambda how: engine.each(lambda part: one(part, how), parts, label))

        for numbers, z, used, places in wide.regions(centres, engine):
            solve_group(backend.to_numpy(numbers), wide.region(used, z[:0], engine), used, places)
