"""What is done every few updates: the chains jump, and the recipe surveys the curvature."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.sampling import jumps
from phimap.mcrbm.training.batches import Batches
from phimap.mcrbm.training.update import Update, Variables

_N_ROWS, _N_DRAWS = 256, 128  # surveyed beside the chains; the draws reach beyond the rows


class Interludes(NamedTuple):
    """The schedule and the draws, for one epoch."""

    update: Update
    batches: Batches
    mixture: jumps.Mixture | None
    rng: np.random.Generator

    def jumps_before(self, count: int, n_chains: int) -> Iterator[tuple[Callable, tuple]]:
        """Yield the moves that are due after so many updates, each with its other arguments."""
        if self.update.jumps and not count % jumps.INTERVAL:
            yield from jumps.moves(self.rng, n_chains, self.mixture)

    def surveyed(self, count: int, now: Variables, send: Callable[..., Array]) -> Variables:
        """Renew the accumulators if that is due."""
        recipe = self.update.recipe
        if not recipe.survey_interval or (count % recipe.survey_interval and len(now.accumulators)):
            return now
        assert self.mixture is not None
        sample = self.batches.sample
        rows = sample[self.rng.integers(len(sample), size=_N_ROWS)]
        rows = send(np.vstack([rows, self.mixture.draw(_N_DRAWS, self.rng)]))
        rows = backend_of(rows).xp.concat([now.chains, rows])
        fresh = recipe.survey(now.vector, now.accumulators, rows, self.batches.n_rows)
        return now._replace(accumulators=fresh)
