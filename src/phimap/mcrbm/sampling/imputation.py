"""Draws of a row's missing values, given its others."""

import numpy as np

from phimap.compute.backend import Backend
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.sampling import annealing, hmc, jumps
from phimap.mcrbm.sampling.dynamics import PlainDynamics

_N_MOVES = 40
_N_ADAPTING = 20
_N_CANDIDATES = 16


def impute(
    X: np.ndarray,
    w: Weights,
    preprocessing: Preprocessing,
    samples: np.ndarray,
    mixture: jumps.Mixture | None,
    step_size: float,
    rng: np.random.Generator,
    backend: Backend,
) -> np.ndarray:
    """Give rows whose NaNs are drawn from the model, by HMC along what the rest leaves free.

    The known values confine v to a flat subspace. A chain cannot be trusted to cross between modes,
    so each starts from one of the model's `samples` that nearly agrees with the known values,
    and then jumps among draws from a `mixture` that covers them.
    """
    known = ~np.isnan(X)
    scale = np.linalg.norm(preprocessing.backward, axis=0)
    scale[scale == 0] = np.inf  # a constant column says nothing about v
    edges = preprocessing.backward / scale
    values = np.where(known, preprocessing.centred(X), 0) / scale

    # Rows with the same gaps share one factorisation. Where columns depend on each other, the
    # known values may be more than enough, and v then fits them by least squares.
    patterns, pattern_of_row = np.unique(known, axis=0, return_inverse=True)
    constraints = patterns[:, None, :] * edges
    solvers = np.linalg.pinv(constraints, rtol=1e-3 if len(edges) < X.shape[1] else 1e-12)
    free = (np.eye(len(edges)) - constraints @ solvers)[pattern_of_row]
    nearest = np.empty((len(X), len(edges)))
    for i, solver in enumerate(solvers):
        nearest[pattern_of_row == i] = values[pattern_of_row == i] @ solver

    shown = samples @ edges
    misfit = known @ (shown * shown).T - 2 * values @ shown.T + (values**2).sum(axis=1)[:, None]
    # A soft choice among about the ten best; with nothing known, among all of them.
    width = np.partition(misfit, 10, axis=1)[:, 10:11] - misfit.min(axis=1, keepdims=True) + 1e-12
    starts = samples[(rng.gumbel(size=misfit.shape) - misfit / width).argmax(axis=1)]

    v = backend.asarray(nearest + (free @ starts[..., None])[..., 0])
    if mixture is not None:
        layout, terms = Layout.of(w), [backend.asarray(np.float64(each)) for each in mixture.terms]
        model = PlainDynamics(layout, backend.asarray(np.float64(layout.pack(w))))
        others = mixture.draw_within(nearest, free, _N_CANDIDATES - 1, rng).reshape(-1, len(edges))
        gumbel = rng.gumbel(size=(_N_CANDIDATES, len(X)))
        v = jumps.jump(model, v, backend.asarray(others), backend.asarray(gumbel), *terms)
    w = w.converted(backend.asarray)
    free, target = backend.asarray(free), hmc.Target(1.0, w.precision, w.b_v)
    steps = backend.asarray(np.full(len(X), step_size))
    for i in range(_N_MOVES):
        draws = hmc.draw(rng, v, steps)
        v, accepted, _ = hmc.move(
            w, target, v, draws, annealing.N_LEAPFROG, lambda d: (free @ d[..., None])[..., 0]
        )
        if i < _N_ADAPTING:
            steps = hmc.retune(steps, 1.0 * ~accepted, wanted=0.2, gain=1.0)
    return np.where(known, X, preprocessing.invert(backend.to_numpy(v)))
