"""What is done every few updates: the chains jump, and the recipe surveys the curvature."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.sampling import jumps
from phimap.mcrbm.training.update import Update, Variables

_N_SURVEYED = 896


class Interludes(NamedTuple):
    """The schedule and the draws, for one epoch."""

    update: Update
    mixture: jumps.Mixture | None
    rng: np.random.Generator

    def jumps_before(self, count: int, n_chains: int) -> Iterator[tuple[Callable, tuple]]:
        """Yield the moves that are due after so many updates, each with its other arguments."""
        if self.update.jumps and not count % jumps.INTERVAL:
            yield from jumps.moves(self.rng, n_chains, self.mixture)

    def surveyed(
        self, count: int, now: Variables, send: Callable[..., Array]
    ) -> Variables:
        """Renew the accumulators if that is due. The mixture stands in for the model's samples."""
        recipe = self.update.recipe
        if not recipe.survey_interval or (count % recipe.survey_interval and len(now.accumulators)):
            return now
        assert self.mixture is not None
        rows = [now.chains, send(self.mixture.draw(_N_SURVEYED, self.rng))]
        return now._replace(
            accumulators=recipe.survey(now.vector, backend_of(now.vector).xp.concat(rows))
        )
