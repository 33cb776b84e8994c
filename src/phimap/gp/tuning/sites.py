"""The score of rows that are not normal: the evidence of expectation propagation.

Where the sites agree with each other, its gradient by the kernel's and the parts' parameters is
that of the sites as normal rows (Rasmussen and Williams, section 5.5.2).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.gp.likelihoods.base import Latent, Likelihood, Sites
from phimap.gp.likelihoods.propagation import (
    as_cavities,
    beyond_sites,
    propagated,
    scaled_sites,
)
from phimap.gp.rows import Rows
from phimap.gp.tuning.blocks import Blocks
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Score
from phimap.gp.tuning.parameters import Coordinates
from phimap.kernels.base import Scaling

# The evidence's error is of the order of the tolerance's square, for each row.
_MOST_SWEEPS, _TOLERANCE = 8, 0.2
_STEP = 1e-4  # in the noise's logarithm


@dataclass(frozen=True)
class NonNormal:
    """The real rows. Their cavities are overwritten, so that each score starts from the last."""

    likelihood: Likelihood
    targets: Scaling
    rows: Rows

    def as_sites(self, blocks: Blocks, rows: Rows, noise: float) -> Blocks:
        """Give blocks with their rows' sites for targets and noise."""
        return _with_sites(blocks, self._sites(rows, noise))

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
            return as_cavities(self.targets, *found) if found else np.asarray(rows.cavities)

        units = self.likelihood.units(self.targets.scale[0], noise)
        rows = propagated(self.rows[members], left_out, _MOST_SWEEPS, _TOLERANCE, units)
        sites = self._sites(rows, noise)
        result = normal(_with_sites(blocks, sites), moves=moves)
        if not result.left_out:
            return result
        np.asarray(self.rows.cavities)[members] = rows.cavities
        rows = replace(rows, cavities=(cavities := as_cavities(self.targets, *result.left_out)))
        log_density = self._sites(rows, noise).log_density
        if moves and len(candidate.parameters["noise"].moves):
            gained = self._sites(rows, noise * np.exp(_STEP)).log_density - log_density
            result.gradient[Coordinates(candidate.parameters).places["noise"]] = (
                -gained.sum() / _STEP
            )
        loss = result.loss + sites.rank * len(rows) * np.log(2 * np.pi) / 2
        loss -= beyond_sites(sites._replace(log_density=log_density), self.targets, cavities)
        return replace(result, loss=loss)

    def log_density(self, which: np.ndarray, predicted: Latent, noise: float) -> np.ndarray:
        """Give some rows' log densities under predictions in the scaled targets' units."""
        cavities = as_cavities(self.targets, predicted.mean, predicted.variance[:, 0])
        if not np.isfinite(cavities).all():
            return np.full(len(which), np.nan)
        return self._sites(replace(self.rows[which], cavities=cavities), noise).log_density

    def _sites(self, rows: Rows, noise: float) -> Sites:
        return scaled_sites(self.likelihood, self.targets, rows, noise)


def _with_sites(blocks: Blocks, sites: Sites) -> Blocks:
    move, shape = backend_of(blocks.rows.z).asarray, blocks.rows.noise.shape
    rows = blocks.rows._replace(Y=move(sites.targets.reshape(*shape, -1)))
    return blocks._replace(rows=rows, site_noise=move(sites.noise.reshape(shape)), rank=sites.rank)
