"""Trying candidates on a sample of blocks, at a cost that does not grow with the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.compute.neighbours import split_rows
from phimap.gp.candidates import Candidate
from phimap.gp.likelihood import Block, Score, score
from phimap.gp.newton import minimise
from phimap.gp.rows import Rows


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


@dataclass(frozen=True)
class Sample:
    """Blocks of rows with standardised targets."""

    parts: list[tuple[Rows, int]]  # each with its number of near rows
    stage: Stage
    rescale: bool
    engine: Engine

    @classmethod
    def draw(
        cls,
        rows: Rows,
        candidate: Candidate,
        stage: Stage,
        rescale: bool,
        rng: np.random.Generator,
        engine: Engine,
    ) -> "Sample":
        """Draw blocks evenly over the space, with near meaning what it means to the candidate."""
        n = len(rows)
        if n <= stage.whole_up_to:
            return cls([(rows, n)], stage, rescale, engine)
        cells = split_rows(candidate.inputs(rows.X) * candidate.metric(rows.X), stage.n_near)
        places = (np.arange(stage.n_blocks) + rng.random()) * len(cells) / stage.n_blocks
        parts = []
        for near in (cells[place] for place in np.unique(places.astype(int))):
            others = rng.choice(n, stage.n_rows, replace=False)
            members = np.r_[near, others[~np.isin(others, near)]][: stage.n_rows]
            parts.append((rows[members], len(near)))
        return cls(parts, stage, rescale, engine)

    @property
    def size(self) -> int:
        """The number of target values."""
        return sum(rows.Y.size for rows, _ in self.parts)

    @property
    def near_variance(self) -> float:
        """The squared error of the prior mean, on the rows where a `Score` measures its own."""
        return np.mean(np.concatenate([rows.Y[:n_near] for rows, n_near in self.parts]) ** 2)

    def blocks(self, candidate: Candidate) -> list[Block]:
        """Give the blocks as a candidate's kernel sees them."""
        move = self.engine.backend.asarray
        return [
            Block(move(candidate.inputs(rows.X)), move(rows.Y), move(rows.weights), n_near)
            for rows, n_near in self.parts
        ]

    def rate(self, candidate: Candidate) -> Score:
        """Give a candidate's score, without derivatives."""
        arguments = candidate.covariance(), candidate.noise, self.blocks(candidate), self.engine
        return score(*arguments, rescale=self.rescale)

    def likeliest(self, candidates: list[Candidate]) -> Candidate:
        """Give the best of some starts."""
        return min(candidates, key=lambda candidate: self.rate(candidate).loss)

    def improve(self, candidate: Candidate, steps: int, target: float = np.inf) -> Trial:
        """Take Newton steps, giving up early if the loss will not get down to `target`."""
        blocks = self.blocks(candidate)
        tied = candidate.ties == np.unique(candidate.ties[candidate.ties >= 0])[:, None]
        room = candidate.bounds - candidate.theta[:, None]
        bounds = np.array([[room[t, 0].max(), room[t, 1].min()] for t in tied]).reshape(-1, 2)
        moves = tied.astype(float)

        def moved(x: np.ndarray) -> Candidate:
            return replace(candidate, theta=candidate.theta + x @ moves)

        def objective(x: np.ndarray) -> Score:
            at = moved(x)
            arguments = at.covariance(), at.noise, blocks, self.engine
            return score(*arguments, rescale=self.rescale, moves=moves)

        # Where the rows make a sample cheaper than its stage allows for, go further.
        cost = sum(len(block.z) ** 3 for block in blocks)
        patience = np.clip(self.stage.n_blocks * self.stage.n_rows**3 / cost, 1, 3)
        steps, tolerance = round(steps * patience), self.stage.tolerance * self.size / patience**3
        x, result = minimise(objective, bounds, steps=steps, tolerance=tolerance, target=target)
        return Trial(moved(x), result)

    def gain(self, old: Trial, new: Trial) -> float:
        """Give what `new` gains, in nats: half by likelihood, half by leave-one-out error.

        The likelihood alone can be won by explaining a few odd rows, or ones that repeat.
        """
        if not np.isfinite(new.score.loss):
            return -np.inf
        by_error = self.size / 2 * np.log(old.score.squared_error / new.score.squared_error)
        return (old.score.loss - new.score.loss + by_error) / 2
