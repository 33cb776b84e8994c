"""Expectation propagation over all training rows, for a likelihood that is not normal."""

from dataclasses import replace

import numpy as np

from phimap.compute.backend import NUMPY, Array
from phimap.compute.engine import Engine
from phimap.features.base import residual_matrix
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal, factorise
from phimap.gp.likelihoods.propagation import (
    as_cavities,
    first_cavities,
    propagated,
    scaled_sites,
)
from phimap.gp.model import Model
from phimap.gp.posteriors.base import left_out
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.weights import Evidence, WeightPosterior, near_blocks
from phimap.gp.rows import Rows

# So few rows get exact cavities. More are cut into blocks of near rows, which share φ's weights
# within a region. Rows beyond that would hardly change a cavity, and all would be held in memory.
_MOST_EXACT, _ROWS_A_BLOCK, _ROWS_A_REGION = 600, 128, 16_384
# In the latent's units. The posterior's own error is of the order of the square.
_TOLERANCE = 0.03
_MOST_SWEEPS = 30


def settled(model: Model, rows: Rows, engine: Engine) -> Rows:
    """Give the rows with cavities that agree with their sites, under a model that has seen none."""
    settings, engine = model.settings, replace(engine, verbose=False)
    if settings.likelihood.is_normal(rows):
        return rows

    def exactly(rows: Rows) -> np.ndarray:
        posterior = ExactPosterior.fit(model.phi, settings.observe(rows)[0], engine)
        return as_cavities(settings.targets, *posterior.left_out())

    units = settings.likelihood.units(settings.amplitude[0], settings.noise)
    cavities = first_cavities(len(rows), settings.mean, units.step)
    if len(rows := replace(rows, cavities=cavities)) <= _MOST_EXACT:
        return propagated(rows, exactly, _MOST_SWEEPS, _TOLERANCE, units)
    z = settings.inputs(rows.X, rows.group)
    for region in near_blocks(model.phi, z, _ROWS_A_REGION):
        by_blocks = _ByBlocks(model, z[region], engine)
        found = propagated(rows[region], by_blocks, _MOST_SWEEPS, 3 * _TOLERANCE, units)
        cavities[region] = found.cavities
    return rows


class _ByBlocks:
    """Predicts each of some rows from the others' sites, with residuals independent by block."""

    def __init__(self, model: Model, z: np.ndarray, engine: Engine) -> None:
        self.model, self.engine, phi = model, engine, model.phi

        def prepared(members: np.ndarray) -> tuple[np.ndarray, Array, Array]:
            features = phi(own := engine.backend.asarray(z[members]))
            return members, features, residual_matrix(phi, own, features)

        self.blocks = list(engine.map(prepared, near_blocks(phi, z, _ROWS_A_BLOCK)))

    def __call__(self, rows: Rows) -> np.ndarray:
        """By Woodbury's identity, ``C⁻¹ = R⁻¹ - R⁻¹ Φ A⁻¹ Φᵀ R⁻¹`` with R cut into blocks."""
        settings, backend, xp = self.model.settings, self.engine.backend, self.engine.backend.xp
        sites = scaled_sites(
            settings.likelihood, settings.targets, rows, max(settings.noise, NOISE_FLOOR)
        )
        Y, noise = sites.targets, np.maximum(sites.noise, NOISE_FLOOR)

        def solved(block: tuple[np.ndarray, Array, Array]) -> tuple[Array, ...]:
            members, features, residual = block
            lower = factorise(add_to_diagonal(1 * residual, backend.asarray(noise[members])))
            root = backend.invert_lower(lower)
            half = backend.multiply_lower(
                root, xp.concat([features, backend.asarray(Y[members])], axis=1)
            )
            gram = backend.gram(half)
            return (
                gram,
                xp.sum(root * root, axis=0),
                backend.multiply_lower(root, half, transposed=True),
            )

        each, m = list(self.engine.map(solved, self.blocks)), self.model.phi.size
        sums = backend.to_numpy(sum(gram for gram, _, _ in each))
        weights = WeightPosterior.of(Evidence(sums[:m, :m], sums[:m, m:], 0.0))
        theta, whitening = map(backend.asarray, (weights.mean, NUMPY.invert_lower(weights.lower)))
        alpha, precisions = np.empty_like(Y), np.empty_like(noise)

        def fill(i: int) -> None:
            members, (_, own, both) = self.blocks[i][0], each[i]
            alpha[members] = backend.to_numpy(both[:, m:] - both[:, :m] @ theta)
            taken = backend.multiply_rows(whitening, both[:, :m])
            precisions[members] = backend.to_numpy(own - xp.vecdot(taken, taken))

        self.engine.each(fill, range(len(each)))
        return as_cavities(settings.targets, *left_out(Y, noise, alpha, precisions))


def pilot(model: Model, rows: Rows, engine: Engine) -> Model:
    """Give a small model of settled rows, whose quick predictions serve as other rows' cavities."""
    summary = replace(model, correction="full").summarise(rows, engine)
    without_rows = summary._replace(rows=summary.rows.take(slice(0)))
    return replace(model, correction="variance").plus(without_rows, engine)
