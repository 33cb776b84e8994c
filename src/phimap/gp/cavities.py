"""Expectation propagation over all training rows, for a likelihood that is not normal."""

from dataclasses import replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.likelihoods.propagation import as_cavities, first_cavities, propagated
from phimap.gp.model import Model, is_exact
from phimap.gp.posteriors.exact import ExactPosterior
from phimap.gp.posteriors.weights import block_left_out
from phimap.gp.rows import Rows

# More rows start from a fit to a quarter of them, which spares sweeps over all.
_ROWS_FROM_SCRATCH = 1000
# In the latent's units. The posterior's own error is of the order of the square.
_TOLERANCE = 0.03
_MOST_SWEEPS = 30


def settled(model: Model, rows: Rows, engine: Engine) -> Rows:
    """Give the rows with cavities that agree with their sites, under a model that has seen none."""
    settings, engine = model.settings, replace(engine, verbose=False)
    if settings.likelihood.is_normal(rows):
        return rows

    def left_out(rows: Rows) -> np.ndarray:
        seen, _ = settings.observe(rows)
        if is_exact(model.correction, len(rows), model.n_neighbors):
            moments = ExactPosterior.fit(model.phi, seen, engine).left_out()
        else:
            moments = block_left_out(model.phi, seen, engine)
        return as_cavities(settings.targets, *moments)

    units = settings.likelihood.units(settings.amplitude[0], settings.noise)
    if len(rows) > _ROWS_FROM_SCRATCH:
        rows = pilot(model, settled(model, rows[::4], engine), engine).with_cavities(rows, engine)
        return propagated(rows, left_out, _MOST_SWEEPS, 3 * _TOLERANCE, units)
    rows = replace(rows, cavities=first_cavities(len(rows), settings.mean, units.step))
    return propagated(rows, left_out, _MOST_SWEEPS, _TOLERANCE, units)


def pilot(model: Model, rows: Rows, engine: Engine) -> Model:
    """Give a small model of settled rows, whose quick predictions serve as other rows' cavities."""
    summary = replace(model, correction="full").summarise(rows, engine)
    without_rows = summary._replace(rows=summary.rows.take(slice(0)))
    return replace(model, correction="variance").plus(without_rows, engine)
