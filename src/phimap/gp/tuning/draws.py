"""Draws of the settings, from the Laplace approximation to their posterior."""

import numpy as np
from scipy.stats import chi2

from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.parameters import Coordinates
from phimap.gp.tuning.samples import Sample, Trial

# The posterior is tempered by this power. Untempered, it is too narrow: the model's form was chosen
# on the same rows, and real errors have heavier tails than normal ones.
_POWER = 0.5
# In nats. A draw that is so much less likely than the approximation says is drawn back: the true
# posterior is often steep on one side.
_SURPLUS = 2.0
_SHRINKS = (1.0, 0.6, 0.3, 0.0)
_WIDEST = 3.0  # a deviation of a logarithm, for directions that nothing settles


def draw_settings(sample: Sample, best: Trial, count: int) -> list[tuple[Candidate, float]]:
    """Give candidates in mirrored pairs, each with its multiple of the best's variance."""
    candidate, curvature = best.candidate, best.score.curvature
    values, vectors = np.linalg.eigh(_POWER * curvature)
    root = vectors / np.sqrt(np.maximum(values, _WIDEST**-2)) @ vectors.T
    # Use fixed random numbers, assigned by the curvature's rank, so that the draws depend neither
    # on a seed nor on the order of the columns.
    normal = np.random.default_rng(0).standard_normal((count // 2, len(values)))
    normal = normal[:, np.argsort(np.argsort(np.float32(curvature.diagonal()), stable=True))]
    normal /= np.sqrt(np.mean(normal**2, axis=0))
    bounds, rate = (
        Coordinates(candidate.parameters).bounds(),
        sample.objective(candidate, derivatives=False),
    )
    levels = (np.random.default_rng(0).permutation(count) + 0.5) / count
    n = _POWER * sample.members.size + 1
    multiples = n / chi2.ppf(levels, n) if sample.problem.rescale else np.ones(count)

    draws = []
    for z, multiple in zip(np.kron(normal, [[1], [-1]]), multiples, strict=True):
        for shrink in _SHRINKS:
            score = rate(x := np.clip(shrink * root @ z, *bounds.T))
            if _POWER * (score.loss - best.score.loss) < z @ z / 2 + _SURPLUS:
                break
        if sample.problem.rescale:
            multiple *= np.exp(np.log(score.variances / best.score.variances).mean())
        draws.append((candidate.moved(x), float(multiple)))
    return draws
