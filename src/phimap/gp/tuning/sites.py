"""The score of rows that are not normal: the evidence of expectation propagation.

Where the sites agree with each other, its gradient by the kernel's and the parts' parameters is
that of the sites as normal rows (Rasmussen and Williams, section 5.5.2).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.gp.likelihoods.base import Likelihood, Sites
from phimap.gp.likelihoods.propagation import (
    as_beliefs,
    first_beliefs,
    propagated,
    scaled_sites,
    site_density,
)
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Blocks, Score
from phimap.gp.tuning.parameters import Coordinates
from phimap.kernels.base import Scaling

# The evidence's error is of the order of the tolerance's square, for each row.
_MOST_SWEEPS, _TOLERANCE = 8, 0.2
_STEP = 1e-4  # in the noise's logarithm


@dataclass(frozen=True)
class NonNormal:
    """The real rows. Their beliefs are overwritten, so that each score starts from the last."""

    likelihood: Likelihood
    targets: Scaling
    rows: Rows

    def as_sites(self, blocks: Blocks, rows: Rows, noise: float) -> Blocks:
        """Give blocks with their rows' sites for targets and noise."""
        return _with_sites(blocks, self._sites(rows, noise))

    def prior_error(self, which: np.ndarray) -> float:
        """Give the `squared_error` of a score whose predictions are the prior's."""
        beliefs = first_beliefs(len(which), self.targets.center) * [1, 0]
        return _as_error(self._sites(replace(self.rows[which], beliefs=beliefs), 1).log_density)

    def score(
        self,
        normal: Callable[..., Score],
        candidate: Candidate,
        blocks: Blocks,
        members: np.ndarray,
        moves: Mapping[str, Array],
    ) -> Score:
        """Give a candidate's score, where ``normal(blocks, moves=)`` is that of normal rows."""
        noise, members = candidate.noise, members.ravel()

        def left_out(rows: Rows) -> np.ndarray:
            found = normal(self.as_sites(blocks, rows, noise), moves={}).left_out
            return as_beliefs(self.targets, *found) if found else np.asarray(rows.beliefs)

        rows = propagated(self.rows[members], left_out, _MOST_SWEEPS, _TOLERANCE)
        sites = self._sites(rows, noise)
        result = normal(_with_sites(blocks, sites), moves=moves)
        if not result.left_out:
            return result
        np.asarray(self.rows.beliefs)[members] = rows.beliefs
        rows = replace(rows, beliefs=(beliefs := as_beliefs(self.targets, *result.left_out)))
        log_density = self._sites(rows, noise).log_density
        if moves and len(candidate.parameters["noise"].moves):
            gained = self._sites(rows, noise * np.exp(_STEP)).log_density - log_density
            result.gradient[Coordinates(candidate.parameters).places["noise"]] = (
                -gained.sum() / _STEP
            )
        return replace(
            result,
            loss=result.loss + site_density(sites, self.targets, beliefs) - log_density.sum(),
            far_error=_as_error(log_density[~blocks.is_near.ravel()]),
            squared_error=_as_error(log_density[blocks.is_near.ravel()]),
            low_variance=np.quantile(result.left_out[1], 0.25) + noise,
        )

    def _sites(self, rows: Rows, noise: float) -> Sites:
        return scaled_sites(self.likelihood, self.targets, rows, noise)


def _with_sites(blocks: Blocks, sites: Sites) -> Blocks:
    move, shape = backend_of(blocks.rows.z).asarray, blocks.is_near.shape
    rows = blocks.rows._replace(Y=move(sites.targets.reshape(*shape, 1)))
    return blocks._replace(rows=rows, site_noise=move(sites.noise.reshape(shape)))


def _as_error(log_density: np.ndarray) -> float:
    """Give the squared error, up to a factor, at which normal rows would have this density."""
    return float(np.exp(np.clip(-2 * log_density.sum() / max(len(log_density), 1), -300, 300)))
