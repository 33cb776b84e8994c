"""The loop over an epoch's batches: in threads on the CPU, and as a queue of graphs on a device."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce, singledispatch
from itertools import islice

import numpy as np

from phimap.compute.backend import Array
from phimap.compute.lanes import LANES
from phimap.compute.threads import Map
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.sampling.dynamics import PlainDynamics
from phimap.mcrbm.sampling.fastest import dynamics_of
from phimap.mcrbm.training.health import is_sound
from phimap.mcrbm.training.interludes import Interludes
from phimap.mcrbm.training.update import Phases, Update, Variables

# In chains times weights: the least work that repays a second thread, and each further one.
_WORK_FOR_TWO, _WORK_FOR_MORE = 800_000, 2_000_000
# More would save few uploads, and leave the device idle for longer while the first are drawn.
_UPDATES_PER_UPLOAD = 8


@dataclass(frozen=True)
class Epoch:
    """All that an epoch's updates need, apart from the variables."""

    update: Update
    batches: Iterator[Array]
    rates: np.ndarray  # (updates,)
    n_earlier: int  # updates in earlier epochs
    interludes: Interludes
    rng: np.random.Generator
    parallel_map: Map


@singledispatch
def run_updates(vector: Array, now: Variables, epoch: Epoch) -> Variables:
    """Make an epoch's updates. The host only draws and queues: it never waits for the device."""
    from phimap.compute.graphs import replay, upload

    update, dynamics = epoch.update, PlainDynamics(epoch.update.recipe.layout, vector)
    (rng,), interludes = epoch.rng.spawn(1), epoch.interludes
    send = partial(upload, device=vector.device)
    now, rates = Variables(*now[:3], *send(np.array(now[3:], float))), send(epoch.rates)
    numbered = enumerate(epoch.batches)
    while some := list(islice(numbered, _UPDATES_PER_UPLOAD)):
        counts = [len(update.starts(now, batch)) for _, batch in some]
        drawn = [update.sampler.noise(rng, count, dynamics) for count in counts]
        sent = [send(np.concatenate(arrays)).split(counts) for arrays in zip(*drawn, strict=True)]
        for (i, batch), *noise in zip(some, *sent, strict=True):
            for move, draws in interludes.jumps_before(epoch.n_earlier + i, len(now.chains)):
                arrays = now.vector, now.chains, *map(send, draws)
                now = now._replace(chains=replay(_jump, (move, dynamics.layout), *arrays)[0])
            now = interludes.surveyed(epoch.n_earlier + i, now, send)
            arguments = update, *now, batch, rates[i], *noise
            # PyTorch checks a factorisation on the host, so a Gibbs sweep cannot be recorded.
            is_gibbs = update.sampler.method == "gibbs"
            now = Variables(*(_update(*arguments) if is_gibbs else replay(_update, *arguments)))
    return now


def _update(update: Update, *arrays: Array) -> Variables:
    count = len(Variables._fields)
    now, (batch, rate, *noise) = Variables(*arrays[:count]), arrays[count:]
    dynamics = dynamics_of(update.recipe.layout, now.vector)
    return update.apply(now, update.phases(dynamics, now, batch, tuple(noise)), rate)


def _jump(settings: tuple[Callable[..., Array], Layout], vector: Array, *arrays: Array) -> list:
    move, layout = settings
    return [move(dynamics_of(layout, vector), *arrays)]


@run_updates.register
def _in_threads(vector: np.ndarray, now: Variables, epoch: Epoch) -> Variables:
    """Share each update among threads, in shards with their own draws. Stop if it diverges."""
    update, dynamics = epoch.update, dynamics_of(epoch.update.recipe.layout, vector)
    streams = epoch.rng.spawn(count_shards(dynamics.layout, len(now.chains)))
    interludes, parallel_map = epoch.interludes, epoch.parallel_map if len(streams) > 1 else map

    def phases(now: Variables, batch: np.ndarray, k: int) -> Phases:
        starts = update.starts(now, batch)
        shard = _shard(len(batch), k, len(streams)), _shard(len(starts), k, len(streams))
        noise = update.sampler.noise(streams[k], len(starts[shard[1]]), dynamics)
        return update.phases(dynamics, now, batch, noise, shard)

    with np.errstate(all="ignore"):
        for i, (batch, rate) in enumerate(zip(epoch.batches, epoch.rates.tolist(), strict=True)):
            for move, draws in interludes.jumps_before(epoch.n_earlier + i, len(now.chains)):
                now = now._replace(chains=move(dynamics, now.chains, *draws))
            now = interludes.surveyed(epoch.n_earlier + i, now, np.asarray)
            shards = parallel_map(partial(phases, now, batch), range(len(streams)))
            now = update.apply(now, reduce(operator.add, shards), rate)
            dynamics.refresh()
            if not is_sound(now.data_energy + now.chain_energy, vector[-1]):
                break
    return now


def count_shards(layout: Layout, n_chains: int) -> int:
    """Give a power of two that ignores the number of threads, so the sums never depend on it."""
    work = n_chains * layout.size
    most = min(max(work // _WORK_FOR_MORE, 2 * (work >= _WORK_FOR_TWO)), n_chains // LANES)
    return 1 << max(most.bit_length() - 1, 0)


def _shard(n_rows: int, i: int, n_shards: int) -> slice:
    n_tiles = -(-n_rows // LANES)
    return slice(i * n_tiles // n_shards * LANES, (i + 1) * n_tiles // n_shards * LANES)
