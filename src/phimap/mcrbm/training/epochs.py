"""Contrastive divergence, one epoch at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.threads import Map
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.sampling.jumps import Mixture
from phimap.mcrbm.training import health
from phimap.mcrbm.training.batches import Batches
from phimap.mcrbm.training.interludes import Interludes
from phimap.mcrbm.training.loops import Epoch, run_updates
from phimap.mcrbm.training.update import Update, Variables

_REDRAWS = 8  # of the gaps, in one call of training
_DECAY_UPDATES = 200  # with no end in sight, the rate falls by √2 over the first so many


@dataclass(frozen=True)
class State:
    """Everything that training carries from one epoch to the next."""

    vector: Array  # the weights, as `Layout` packs them
    accumulators: Array  # the optimiser's running sums
    chains: Array  # (chains, D)
    step_size: float
    rejection: float  # running average
    epoch: int = 0
    n_updates: int = 0
    mixture: Mixture | None = None  # from which the chains' jumps are drawn

    def moved(self, move: Callable[[Array], Array]) -> "State":
        """Give the same state with its arrays on another backend."""
        names = "vector", "accumulators", "chains"
        return replace(self, **{name: move(getattr(self, name)) for name in names})


class EpochLog(NamedTuple):
    """An epoch's means, and the step size at its end."""

    free_energy: float
    chain_free_energy: float
    acceptance: float
    step_size: float


class Schedule(NamedTuple):
    """The epochs at which a call begins and ends, and whether the rate falls to 0 between them."""

    first: int
    end: int
    anneals: bool

    def decay(self, state: State, n_updates: int) -> np.ndarray:
        """Give the share of the learning rate that is left, for each update of the next epoch."""
        done = np.arange(n_updates)
        if not self.anneals:
            return (1 + (state.n_updates + done) / _DECAY_UPDATES) ** -0.5
        return (self.end - state.epoch - done / n_updates) / (self.end - self.first)


@dataclass(frozen=True)
class Trainer:
    """What stays the same through one call of training."""

    update: Update
    batches: Batches
    schedule: Schedule
    seed: int
    redraw: Callable[[Weights, int], Batches] | None = None  # if the rows have gaps

    def epochs(
        self, state: State, engine: Engine, parallel_map: Map
    ) -> Iterator[tuple[State, EpochLog]]:
        """Train to the schedule's end. Each state stays as it was yielded, on the backend."""
        state, left = state.moved(engine.backend.asarray), self.schedule.end - state.epoch
        trainer, (first, end, _) = self, self.schedule
        for _ in engine.track(range(left), "Training", left):
            if (
                self.redraw
                and (done := state.epoch - first)
                and not done % -((first - end) // _REDRAWS)
            ):
                vector = engine.backend.to_numpy(state.vector).astype(float)
                batches = self.redraw(self.update.recipe.layout.unpack(vector), state.epoch)
                trainer = replace(self, batches=batches)
            state, record = run_epoch(state, trainer, parallel_map)
            yield state, record

    def check(self, state: State) -> None:
        """Refuse a state in main memory whose weights are ruined."""
        recipe = self.update.recipe
        w = recipe.layout.unpack(state.vector)
        if state.n_updates and (symptom := health.symptom_of(w, self.batches.sample, state.chains)):
            raise health.diverged(state.epoch, symptom, recipe.learning_rate)


def run_epoch(state: State, trainer: Trainer, parallel_map: Map) -> tuple[State, EpochLog]:
    """Use every row once, in even batches, and give a new state; the old one is left as it was."""
    recipe, sampler = trainer.update.recipe.in_epoch(state.epoch), trainer.update.sampler
    n_rows, rng = trainer.batches.n_rows, np.random.default_rng([trainer.seed, state.epoch + 1])
    n_batches = -(-n_rows // recipe.batch_size)
    rates = recipe.rates(state.n_updates, trainer.schedule.decay(state, n_batches))
    batches = trainer.batches.deal(rng, n_batches)
    update = Update(recipe, sampler)
    own_rng = np.random.default_rng([trainer.seed, state.epoch + 1, 1])
    interludes = Interludes(update, trainer.batches, state.mixture, own_rng)
    epoch = Epoch(update, batches, rates, state.n_updates, interludes, rng, parallel_map)
    accumulators = state.accumulators if recipe.survey_interval else state.accumulators * 1
    copies = state.vector * 1, accumulators, state.chains * 1
    now = Variables(*copies, *np.array([state.step_size, state.rejection, 0, 0, 0]))
    try:
        now = run_updates(now.vector, now, epoch)
    except backend_of(now.vector).xp.linalg.LinAlgError as error:
        symptom = "p(v | h) became singular"
        raise health.diverged(state.epoch + 1, symptom, recipe.learning_rate) from error

    step_size, rejection, data, chains, n_accepted, precision = map(
        float, [*now[3:], now.vector[-1]]
    )
    if not health.is_sound(data + chains, precision):
        symptom = f"the precision became {precision:.3g}"
        symptom = symptom if math.isfinite(data + chains) else "the free energy overflowed"
        raise health.diverged(state.epoch + 1, symptom, recipe.learning_rate)
    n_moves = n_batches * len(state.chains) if sampler.persistent else n_rows
    record = EpochLog(data / n_rows, chains / n_moves, n_accepted / n_moves, step_size)
    counts = state.epoch + 1, state.n_updates + n_batches
    return State(*now[:3], step_size, rejection, *counts, state.mixture), record
