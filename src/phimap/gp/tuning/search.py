"""Trying candidates on a sample of blocks, at a cost that does not grow with the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Blocks, Score, score
from phimap.gp.tuning.newton import minimise
from phimap.gp.tuning.parameters import Coordinates


class Stage(NamedTuple):
    """The size of a sample, and how closely to follow its likelihood."""

    n_blocks: int
    n_near: int  # rows of a block that lie together, and show the short scales
    n_rows: int  # all its rows; the others are drawn from everywhere, and show the long ones
    whole_up_to: int  # so few rows are one block instead
    tolerance: float  # in nats a row


class Trial(NamedTuple):
    """A candidate, and its score on a sample."""

    candidate: Candidate
    score: Score

    def information(self, name: str) -> np.ndarray:
        """Give the loss's curvature along each free coordinate of a parameter."""
        return self.score.curvature.diagonal()[Coordinates(self.candidate.parameters).places[name]]


@dataclass(frozen=True)
class Problem:
    """Rows with standardised targets, and what every sample of them shares."""

    rows: Rows
    rescale: bool  # whether each target has its own multiple of the covariance
    rng: np.random.Generator
    engine: Engine

    def sample(self, candidate: Candidate, stage: Stage) -> "Sample":
        """Draw blocks evenly over the space, with near meaning what it means to the candidate."""
        n, X = len(self.rows), self.rows.X
        if n <= stage.whole_up_to:
            return Sample(self, stage, np.arange(n)[None], np.ones((1, n), bool))
        cells = split_rows(candidate.inputs(X) * candidate.metric(X), stage.n_near)
        places = (np.arange(stage.n_blocks) + self.rng.random()) * len(cells) / stage.n_blocks
        members, is_near = [], []
        for near in (cells[place] for place in np.unique(places.astype(int))):
            others = self.rng.choice(n, stage.n_rows, replace=False)
            members.append(np.r_[near, others[~np.isin(others, near)]][: stage.n_rows])
            is_near.append(np.arange(stage.n_rows) < len(near))
        return Sample(self, stage, np.array(members), np.array(is_near))


@dataclass(frozen=True)
class Sample:
    """Blocks of a problem's rows."""

    problem: Problem
    stage: Stage
    members: np.ndarray  # (blocks, n)  row numbers
    is_near: np.ndarray  # (blocks, n)

    @property
    def size(self) -> int:
        """The number of target values."""
        return self.members.size * self.problem.rows.Y.shape[1]

    @property
    def near_variance(self) -> float:
        """The squared error of the prior mean, on the rows where a `Score` measures its own."""
        return np.mean(self.problem.rows.Y[self.members[self.is_near]] ** 2)

    def blocks(self, candidate: Candidate) -> Blocks:
        """Give the blocks as a candidate's kernel sees them."""
        rows, shape = self.problem.rows[self.members.ravel()], self.members.shape
        flat = candidate.inputs(rows.X), rows.Y, 1 / rows.weights
        move = self.problem.engine.backend.asarray
        return Blocks(Observed(*(move(a.reshape(shape + a.shape[1:])) for a in flat)), self.is_near)

    def rate(self, candidate: Candidate) -> Score:
        """Give a candidate's score, without derivatives."""
        return self._score(candidate, self.blocks(candidate), None)

    def likeliest(self, candidates: list[Candidate]) -> Candidate:
        """Give the best of some starts."""
        return min(candidates, key=lambda candidate: self.rate(candidate).loss)

    def improve(self, candidate: Candidate, steps: int, target: float = np.inf) -> Trial:
        """Take Newton steps, giving up early if the loss will not get down to `target`."""
        blocks, coordinates = self.blocks(candidate), Coordinates(candidate.parameters)
        move = self.problem.engine.backend.asarray
        moves = {name: move(1.0 * each.moves.T) for name, each in candidate.parameters.items()}

        def at(x: np.ndarray) -> Candidate:
            return replace(candidate, parameters=coordinates.parameters(x))

        # Where the rows make a sample cheaper than its stage allows for, spend the time on steps.
        n_blocks, n = self.members.shape
        spare = np.clip(self.stage.n_blocks * self.stage.n_rows**3 / (n_blocks * n**3), 1, 3)
        x, result = minimise(
            lambda x: self._score(at(x), blocks, moves),
            coordinates.bounds(),
            steps=round(steps * spare),
            tolerance=self.stage.tolerance * self.size / spare**3,
            target=target,
        )
        return Trial(at(x), result)

    def gain(self, old: Trial, new: Trial) -> float:
        """Give what `new` gains, in nats: half by likelihood, half by leave-one-out error.

        The likelihood alone can be won by explaining a few odd rows, or ones that repeat.
        """
        if not np.isfinite(new.score.loss):
            return -np.inf
        by_error = self.size / 2 * np.log(old.score.squared_error / new.score.squared_error)
        return (old.score.loss - new.score.loss + by_error) / 2

    def _score(self, candidate: Candidate, blocks: Blocks, moves: dict | None) -> Score:
        arguments = candidate.covariance(), candidate.noise, blocks, self.problem.engine
        return score(*arguments, rescale=self.problem.rescale, moves=moves)
