"""One update of contrastive divergence.

Nothing here looks at a value, so that on a GPU the whole of it can be recorded as one graph.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from phimap.compute.backend import Array, backend_of
from phimap.mcrbm.sampling.dynamics import Contrast, PlainDynamics
from phimap.mcrbm.sampling.sampler import Sampler
from phimap.mcrbm.training.recipes import Recipe


class Variables(NamedTuple):
    """What an update changes. On a device the numbers too are arrays, of no dimensions."""

    vector: Array
    accumulators: Array
    chains: Array
    step_size: Any
    rejection: Any
    data_energy: Any  # this and the rest are sums over the epoch so far
    chain_energy: Any
    n_accepted: Any


class Phases(NamedTuple):
    """The positive and the negative phase of some rows and chains. Separate shards' add up."""

    contrast: Contrast
    chains: Array  # after their move
    n_accepted: Any

    def __add__(self, other: Any) -> "Phases":
        contrast = Contrast(*(a + b for a, b in zip(self.contrast, other.contrast, strict=True)))
        chains = backend_of(self.chains).xp.concat([self.chains, other.chains])
        return Phases(contrast, chains, self.n_accepted + other.n_accepted)


@dataclass(frozen=True)
class Update:
    """The settings of an epoch's updates."""

    recipe: Recipe
    sampler: Sampler

    @property
    def jumps(self) -> bool:
        """Whether the chains also jump. Those that start at each batch should stay near it."""
        return self.recipe.jumps and self.sampler.persistent

    def starts(self, now: Variables, batch: Array) -> Array:
        """Give the rows from which the chains move."""
        return now.chains if self.sampler.persistent else batch

    def phases(
        self,
        dynamics: PlainDynamics,
        now: Variables,
        batch: Array,
        noise: tuple,
        shard: tuple[slice, slice] = (slice(None), slice(None)),
    ) -> Phases:
        """Move the chains and contrast them with the batch; or only a shard of each."""
        starts, (of_batch, of_chains) = self.starts(now, batch), shard
        chains, n_accepted = self.sampler.move(dynamics, starts[of_chains], noise, now.step_size)
        scales = 1 / len(batch), -1 / len(starts)
        return Phases(dynamics.contrast(batch[of_batch], chains, scales), chains, n_accepted)

    def apply(self, now: Variables, phases: Phases, rate: Any) -> Variables:
        """Step the weights and adapt the sampler. The arrays change in place."""
        contrast, chains, n_accepted = phases
        now.chains[: len(chains)] = chains[: len(now.chains)]
        step_size, average = now.step_size, now.rejection
        if self.sampler.method == "hmc":
            rejection = 1 - n_accepted / len(chains)
            average = 0.9 * average + 0.1 * rejection
            wanted = self.sampler.target_rejection
            step_size = self.recipe.retune(step_size, rejection, average, wanted)
        self.recipe.ascend(now.vector, now.accumulators, contrast.gradient, rate)
        return now._replace(
            step_size=step_size,
            rejection=average,
            data_energy=now.data_energy + contrast.data_energy,
            chain_energy=now.chain_energy + contrast.chain_energy,
            n_accepted=now.n_accepted + n_accepted,
        )
