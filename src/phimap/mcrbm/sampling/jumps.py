"""Moves that go where HMC would take very long to: between modes, and between scales.

Each offers a chain some candidates, among which is its own place, and picks one by its importance
weight. That leaves the model's distribution as it is (Andrieu, Doucet and Holenstein, 2010).
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.sampling.dynamics import PlainDynamics

MOST_DIRECTIONS = 32  # in more, a draw from a mixture is as good as never picked
# In HMC moves. After more, the chains' shares of the modes lag behind a model in training.
INTERVAL = 4
_N_CANDIDATES = 6
_MOST_COMPONENTS, _MOST_ROWS = 16, 4000
_BROAD = {1.0: 0.1, 4.0: 0.05}  # variances, as multiples of all rows', and their shares
_SPACING = 0.35  # between the candidates of `rescale`, in the logarithm of the scale


@dataclass(frozen=True)
class Mixture:
    """Gaussians that cover the rows and their surroundings, from which candidates are drawn."""

    shares: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    roots: np.ndarray  # (K, D, D)  lower Cholesky factors of the covariances

    @classmethod
    def covering(cls, rows: np.ndarray, rng: np.random.Generator) -> "Mixture":
        """Fit roughly, since a poor mixture costs speed only."""
        rows = rows[rng.permutation(len(rows))[:_MOST_ROWS]].astype(float)
        (n, D), variance = rows.shape, float(rows.var(axis=0).mean()) or 1.0
        fit = GaussianMixture(
            min(n // (4 * D) + 1, _MOST_COMPONENTS),
            tol=0.01,
            reg_covar=variance * max(1e-3, D / n),
            max_iter=20,
            init_params="k-means++",
            random_state=rng.integers(2**31),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit.fit(np.resize(rows, (max(n, 2), D)))
        shares = np.r_[(1 - sum(_BROAD.values())) * fit.weights_, list(_BROAD.values())]
        means = np.vstack([fit.means_, *[rows.mean(axis=0)] * len(_BROAD)])
        broad = [factor * variance * np.eye(D) for factor in _BROAD]
        return cls(shares, means, np.linalg.cholesky(np.r_[1.2 * fit.covariances_, broad]))

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Give float32 rows."""
        k = rng.choice(len(self.shares), n_rows, p=self.shares)
        normal = rng.standard_normal((n_rows, self.means.shape[1]), np.float32)
        means, roots = (each.astype(np.float32).take(k, 0) for each in (self.means, self.roots))
        return means + np.einsum("nij,nj->ni", roots, normal)

    @cached_property
    def inverses(self) -> np.ndarray:
        """Those of the roots, which whiten each Gaussian."""
        return np.linalg.inv(self.roots)

    @cached_property
    def logs(self) -> np.ndarray:
        """Each Gaussian's log density at its mean, with its share and without ``½ D log 2π``."""
        return np.log(self.shares) + np.linalg.slogdet(self.inverses)[1]

    @cached_property
    def exact_terms(self) -> tuple[np.ndarray, ...]:
        """What `log_density` takes."""
        return self.inverses, self.inverses @ self.means[..., None], self.logs[:, None]

    @cached_property
    def terms(self) -> tuple[np.ndarray, ...]:
        """The same in float32."""
        return tuple(part.astype(np.float32) for part in self.exact_terms)


def log_density(v: Array, inverses: Array, shifts: Array, logs: Array) -> Array:
    """Give a mixture's, less ``½ D log 2π``."""
    xp, (K, D, _) = backend_of(v).xp, inverses.shape
    standard = (inverses.reshape(-1, D) @ v.T).reshape(K, D, -1)
    standard -= shifts
    standard *= standard
    each = logs - 0.5 * standard.sum(axis=1)
    largest = xp.max(each, axis=0)
    return largest + xp.log(xp.exp(each - largest).sum(axis=0))


def moves(
    rng: np.random.Generator, n_chains: int, mixture: Mixture | None
) -> Iterator[tuple[Callable[..., Array], tuple[np.ndarray, ...]]]:
    """Yield each kind of move, with the draws that it takes after the model and the chains."""
    yield rescale, _rescale_noise(rng, n_chains)
    if mixture is not None:
        yield jump, _jump_noise(rng, n_chains, mixture)


def _jump_noise(
    rng: np.random.Generator, n_chains: int, mixture: Mixture
) -> tuple[np.ndarray, ...]:
    """Draw the candidates of one `jump` and its Gumbel noise, and add the mixture's terms."""
    others = mixture.draw((_N_CANDIDATES - 1) * n_chains, rng)
    return others, rng.gumbel(size=(_N_CANDIDATES, n_chains)), *mixture.terms


def jump(model: PlainDynamics, v: Array, others: Array, gumbel: Array, *terms: Array) -> Array:
    """Let each chain choose between its place and some draws from a mixture."""
    candidates = backend_of(v).xp.concat([v, others])
    return _pick(model, candidates, -log_density(candidates, *terms), gumbel)


def _rescale_noise(rng: np.random.Generator, n_chains: int) -> tuple:
    """Draw the log scales of one `rescale`, a window on a grid that holds 0, and Gumbel noise."""
    places = np.arange(_N_CANDIDATES)[:, None] - rng.integers(_N_CANDIDATES, size=n_chains)
    logs = _SPACING * rng.uniform(0.5, 1.5, n_chains) * places
    return logs.astype(np.float32), rng.gumbel(size=logs.shape)


def rescale(model: PlainDynamics, v: Array, logs: Array, gumbel: Array) -> Array:
    """Let each chain choose among multiples of itself, which heavy tails call for."""
    candidates = backend_of(v).xp.exp(logs)[..., None] * v
    return _pick(model, candidates.reshape(-1, v.shape[1]), v.shape[1] * logs.reshape(-1), gumbel)


def jumped(
    mixture: Mixture | None, model: PlainDynamics, v: Array, rng: np.random.Generator
) -> Array:
    """Draw for each kind of move in turn, and make it."""
    for move, draws in moves(rng, len(v), mixture):
        v = move(model, v, *map(backend_of(v).asarray, draws))
    return v


def _pick(model: PlainDynamics, candidates: Array, log_factors: Array, gumbel: Array) -> Array:
    """Pick by ``factor·exp(-F)``, from as many blocks of all the chains as `gumbel` has rows."""
    xp, n_chains = backend_of(candidates).xp, gumbel.shape[1]
    scores = (log_factors - model.free_energy(candidates)).reshape(gumbel.shape) + gumbel
    best = xp.argmax(xp.where(xp.isfinite(scores), scores, -math.inf), axis=0)
    return candidates[best * n_chains + xp.arange(n_chains, device=candidates.device)]
