"""Contrastive divergence, one epoch at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.crew import Share
from phimap.compute.lanes import LANES
from phimap.mcrbm.model.energy import free_energy
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.sampling import gibbs, hmc
from phimap.mcrbm.sampling.dynamics import Contrast, PlainDynamics, dynamics_of
from phimap.mcrbm.training import scouting
from phimap.mcrbm.training.batches import Deck
from phimap.mcrbm.training.recipes import Moment, Recipe

# In chains times weights: the least work that repays a second thread, and each further one.
_WORK_FOR_TWO, _WORK_FOR_MORE = 800_000, 2_000_000


@dataclass(frozen=True)
class Sampler:
    """How negative samples are drawn."""

    method: str
    persistent: bool
    n_steps: int
    target_rejection: float


@dataclass(frozen=True)
class State:
    """Everything that training carries from one epoch to the next."""

    vector: Array  # the weights, as `Layout` packs them
    memory: Array  # the recipe's
    chains: Array  # (chains, D)
    step_size: float
    rejection: float  # running average
    epoch: int = 0
    n_updates: int = 0

    def moved(self, move: Callable[[Array], Array]) -> "State":
        """Give the same state with its arrays on another backend."""
        arrays = {name: move(getattr(self, name)) for name in ("vector", "memory", "chains")}
        return replace(self, **arrays)


class Record(NamedTuple):
    """An epoch's means, and the step size at its end."""

    free_energy: float
    chain_free_energy: float
    acceptance: float
    step_size: float


class Update(NamedTuple):
    """One batch's contrast, and the chains after their move."""

    contrast: Contrast
    chains: Array
    n_accepted: int


def run_epoch(
    state: State,
    deck: Deck,
    recipe: Recipe,
    sampler: Sampler,
    seed: int,
    pace: tuple[float, float] | None,
    share: Share,
) -> tuple[State, Record]:
    """Use every row once, in even batches, and give a new state; the old one is left as it was.

    `pace` is the share of the learning rate at the epoch's start and end. With no end in sight,
    give None, and the rate falls with the root of the number of updates.
    """
    backend, rng = backend_of(state.vector), np.random.default_rng([seed, state.epoch + 1])
    vector, memory, chains = state.vector * 1, state.memory * 1, state.chains * 1  # copies
    step, average = state.step_size, state.rejection
    dynamics, n_batches = dynamics_of(recipe.layout, vector), -(-deck.n_rows // recipe.batch_size)
    n_shards = _count_shards(recipe.layout, len(chains)) if backend.has_fused_kernels else 1
    *streams, scouting_rng = rng.spawn(n_shards + 1)

    def move(v: Array, rng: np.random.Generator) -> tuple[Array, int]:
        if sampler.method == "gibbs":
            return gibbs.sweep(recipe.layout.unpack(vector), v, rng), len(v)
        draws = hmc.draw(rng, v, step, recipe.jitter)
        v, accepted, _ = dynamics.move(dynamics.target, v, draws, sampler.n_steps)
        return v, int(backend.xp.count_nonzero(accepted))

    data_energy = chain_energy = n_accepted = n_moves = 0.0
    for i, batch in enumerate(deck.batches(rng, n_batches)):
        starts = chains if sampler.persistent else batch
        try:
            update = _update(dynamics, batch, starts, move, streams, share)
        except backend.xp.linalg.LinAlgError as error:
            raise _diverged(recipe, state.epoch + 1, "p(v | h) became singular") from error
        chains[: len(starts)] = update.chains[: len(chains)]

        data_energy += update.contrast.data_energy
        chain_energy += update.contrast.chain_energy
        n_accepted, n_moves = n_accepted + update.n_accepted, n_moves + len(starts)
        if not math.isfinite(data_energy + chain_energy):
            raise _diverged(recipe, state.epoch + 1, "the free energy overflowed")
        if sampler.method == "hmc":
            rejection = 1 - update.n_accepted / len(starts)
            average = 0.9 * average + 0.1 * rejection
            step = recipe.retune(step, rejection, average, sampler.target_rejection)
        count = state.n_updates + i
        left = pace[0] + (pace[1] - pace[0]) * i / n_batches if pace else (1 + count / 200) ** -0.5
        now = Moment(state.epoch, count, left)
        with np.errstate(all="ignore"):
            recipe.ascend(vector, memory, update.contrast.gradient, now)
            if recipe.scouts and sampler.persistent and (count + 1) % scouting.INTERVAL == 0:
                scouting.visit_far_mode(recipe.layout.unpack(vector), chains, scouting_rng)
        dynamics.refresh()
        if not 1e-12 < float(vector[-1]) < 1e12:
            raise _diverged(
                recipe, state.epoch + 1, f"the precision became {float(vector[-1]):.3g}"
            )

    record = Record(data_energy / deck.n_rows, chain_energy / n_moves, n_accepted / n_moves, step)
    state = State(
        vector, memory, chains, step, average, state.epoch + 1, state.n_updates + n_batches
    )
    return state, record


def check_health(state: State, rows: Array, recipe: Recipe) -> None:
    """Refuse weights that are finite but ruined, or that the last update made infinite.

    In a model of the data, rows and chains have about the same free energy.
    """
    if not state.n_updates:
        return
    backend, w = backend_of(rows), recipe.layout.unpack(state.vector)
    if not backend.xp.isfinite(state.vector).all():
        raise _diverged(recipe, state.epoch, "some weights overflowed")
    some = rows[:: -(-len(rows) // 64)]
    with np.errstate(all="ignore"):
        measures = free_energy(w, some), free_energy(w, state.chains[:64]), (some * some + 1).sum(1)
        data, chains, size = (float(np.median(backend.to_numpy(values))) for values in measures)
    if not abs(data - chains) < 100 + 20 * size * min(max(float(w.precision), 1), 10):
        symptom = f"rows and chains differ by {abs(data - chains):.3g} in free energy"
        raise _diverged(recipe, state.epoch, symptom)


def _update(
    dynamics: PlainDynamics,
    batch: Array,
    starts: Array,
    move: Callable[[Array, np.random.Generator], tuple[Array, int]],
    streams: list[np.random.Generator],
    share: Share,
) -> Update:
    """Move the chains and contrast them with the batch, in one shard for each stream of draws."""
    shares, n_shards = (1 / len(batch), -1 / len(starts)), len(streams)

    def work(i: int) -> Update:
        chains, n_accepted = move(starts[_shard(len(starts), i, n_shards)], streams[i])
        data = batch[_shard(len(batch), i, n_shards)]
        return Update(dynamics.contrast(data, chains, shares), chains, n_accepted)

    if n_shards == 1:
        return work(0)
    contrasts, chains, counts = zip(*share(work, range(n_shards)), strict=True)
    contrast = Contrast(*(sum(rest, first) for first, *rest in zip(*contrasts, strict=True)))
    return Update(contrast, backend_of(batch).xp.concat(chains), sum(counts))


def _count_shards(layout: Layout, n_chains: int) -> int:
    """Give a power of two that ignores the number of threads, so the sums never depend on it."""
    work = n_chains * layout.size
    most = min(max(work // _WORK_FOR_MORE, 2 * (work >= _WORK_FOR_TWO)), n_chains // LANES)
    return 1 << max(most.bit_length() - 1, 0)


def _shard(n_rows: int, i: int, n_shards: int) -> slice:
    n_tiles = -(-n_rows // LANES)
    return slice(i * n_tiles // n_shards * LANES, (i + 1) * n_tiles // n_shards * LANES)


def _diverged(recipe: Recipe, epoch: int, symptom: str) -> FloatingPointError:
    return FloatingPointError(
        f"Training diverged in epoch {epoch}: {symptom}. The learning rate "
        f"({recipe.learning_rate:g}) is too high for this data. Lower learning_rate; with "
        "whiten=False, also check that the values of X are of order 1."
    )
