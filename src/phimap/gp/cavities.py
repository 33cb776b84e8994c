"""Expectation propagation over all training rows, for a likelihood that is not normal."""

from dataclasses import replace
from functools import partial

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.factor import JITTERS, NOISE_FLOOR, not_positive_definite
from phimap.gp.likelihoods.propagation import (
    as_cavities,
    first_cavities,
    propagated,
    scaled_sites,
)
from phimap.gp.model import Model
from phimap.gp.posteriors.base import Observed
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.weights import near_blocks
from phimap.gp.rows import Rows
from phimap.gp.tuning.blocks import Blocks
from phimap.gp.tuning.marginal import score
from phimap.kernels.stationary import Stationary

# So few rows get exact cavities. More are cut into blocks of near rows, which share φ's weights
# within a region. Rows beyond that would hardly change a cavity, and all would be held in memory.
_MOST_EXACT, _ROWS_A_BLOCK, _ROWS_A_REGION = 600, 256, 16_384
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
        members = near_blocks(phi, z, _ROWS_A_BLOCK)
        # A short block is filled up with a copy of its first row, which is given no weight.
        size = max(map(len, members))
        self.members = np.array([np.resize(each, size) for each in members])
        self.is_real = np.arange(size) < np.array([len(each) for each in members])[:, None]
        moved = engine.backend.asarray(z[self.members])
        features = engine.backend.xp.stack(list(engine.map(phi, moved)))
        blocks = Blocks(Observed(moved, None, None), features, n_landmarks=phi.n_kernel)
        # What to try in turn: float32 for a named kernel, float64, and then more and more jitter.
        self.attempts = [(blocks.in_float32(), 0.0)] * isinstance(phi.kernel, Stationary)
        self.attempts += [(blocks, jitter) for jitter in JITTERS]

    def __call__(self, rows: Rows) -> np.ndarray:
        settings, phi, move = self.model.settings, self.model.phi, self.engine.backend.asarray
        noise, cavities = max(settings.noise, NOISE_FLOOR), np.array(rows.cavities)
        sites = scaled_sites(settings.likelihood, settings.targets, rows, noise)
        Y, own = sites.targets[self.members], np.where(self.is_real, sites.noise[self.members], 1e9)
        scored = partial(score, rescale=False, moves={}, deviations=np.ones(phi.size))
        while self.attempts:
            blocks, jitter = self.attempts[0]
            blocks = blocks._replace(rows=Observed(blocks.rows.z, move(Y), move(own + jitter)))
            if moments := scored(phi.kernel, 1.0, blocks, self.engine).left_out:
                found = as_cavities(settings.targets, *moments)
                cavities[self.members[self.is_real]] = found[self.is_real.ravel()]
                return cavities
            del self.attempts[0]
        raise not_positive_definite()


def pilot(model: Model, rows: Rows, engine: Engine) -> Model:
    """Give a small model of settled rows, whose quick predictions serve as other rows' cavities."""
    summary = replace(model, correction="full").summarise(rows, engine)
    without_rows = summary._replace(rows=summary.rows.take(slice(0)))
    return replace(model, correction="variance").plus(without_rows, engine)
