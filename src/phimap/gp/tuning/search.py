"""Trying candidates on a sample of blocks, at a cost that does not grow with the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.input_map import InputMap
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Blocks, Score, score
from phimap.gp.tuning.newton import minimise
from phimap.gp.tuning.parameters import Coordinates
from phimap.gp.tuning.priors import Penalty
from phimap.gp.tuning.sites import NonNormal
from phimap.kernels.objects import is_object

MOST_ROWS_WHOLE = 2000
"""The most rows that tuning ever takes as one block, at a time in step with their cube."""

# In nats a row. A step that gains more is not counted: time against a comparison made too soon.
_LARGE_GAIN = 0.05
_BLOCKS_OF_A_RACE = 8  # fewer pick the wrong start more often
# Fewer rows are quick enough in float64. And over more length scales than this, float32 would lose
# the gaps between near rows when derivatives square the coordinates.
_ROWS_FOR_FLOAT32, _MOST_SCALES_FOR_FLOAT32 = 600, 1000


class Stage(NamedTuple):
    """The size of a sample, and how closely to follow its likelihood."""

    n_blocks: int
    n_near: int  # rows of a block that lie together, and show the short scales
    n_rows: int  # all its rows; the others come from elsewhere, and show the long ones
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
    has_priors: bool = False
    non_normal: NonNormal | None = None  # the real rows, if the targets are only a first guess

    def only(self, which: np.ndarray) -> "Problem":
        """Give the problem of some of the rows."""
        real = self.non_normal and replace(self.non_normal, rows=self.non_normal.rows[which])
        return replace(self, rows=self.rows[which], non_normal=real)

    @cached_property
    def typical_weight(self) -> float:
        """The weight of a row whose noise the prior describes."""
        return 1.0 if self.non_normal else float(np.median(self.rows.weights))

    def sample(self, candidate: Candidate, stage: Stage) -> "Sample":
        """Draw blocks evenly over the space, with near meaning what it means to the candidate."""
        n, X = len(self.rows), self.rows.X
        if n <= stage.whole_up_to:
            return Sample(self, stage, np.arange(n)[None], np.ones((1, n), bool))
        n_blocks = min(stage.n_blocks, -(-n // stage.n_rows))
        size = min(stage.n_rows, n // n_blocks)
        n_near, order = size * stage.n_near // stage.n_rows, self.rng.permutation(n)
        z, backend = candidate.inputs(X) * candidate.metric(X), self.engine.backend
        cells = backend.split_rows(backend.asarray(z), n_near)
        places = (np.arange(n_blocks) + self.rng.random()) * len(cells) / n_blocks
        near = [cells[place] for place in places.astype(int)]
        is_near = np.arange(size) < np.array([len(each) for each in near])[:, None]
        members = np.empty(is_near.shape, np.intp)
        members[is_near] = np.concatenate(near)
        members[~is_near] = order[~np.isin(order, members[is_near])][: (~is_near).sum()]
        return Sample(self, stage, members, is_near)


@dataclass(frozen=True)
class Sample:
    """Blocks of a problem's rows."""

    problem: Problem
    stage: Stage
    members: np.ndarray  # (blocks, n)  row numbers
    is_near: np.ndarray  # (blocks, n)
    _last: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def size(self) -> int:
        """The number of target values."""
        return self.members.size * self.problem.rows.Y.shape[1]

    @property
    def near_variance(self) -> float:
        """The squared error of the prior mean, on the rows where a `Score` measures its own."""
        if real := self.problem.non_normal:
            return real.prior_error(self.members[self.is_near])
        return np.mean(self.problem.rows.Y[self.members[self.is_near]] ** 2)

    @cached_property
    def _rows(self) -> Rows:
        return self.problem.rows[self.members.ravel()]

    def _mapped(self, inputs: InputMap) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows under an input map, and each column's range. Most trials share one map."""
        if self._last.get("inputs") is not inputs:
            self._last.update(inputs=inputs, u=(u := inputs(self._rows.X)), extent=np.ptp(u, 0))
        return self._last["u"], self._last["extent"]

    def blocks(self, candidate: Candidate) -> Blocks:
        """Give the blocks as a candidate's kernel sees them."""
        rows, shape = self._rows, self.members.shape
        flat = self._mapped(candidate.inputs)[0], rows.Y, 1 / rows.weights
        move = self.problem.engine.backend.asarray
        seen = Observed(*(move(each.reshape(shape + each.shape[1:])) for each in flat))
        blocks = Blocks(seen, self.is_near)
        if real := self.problem.non_normal:
            blocks = real.as_sites(blocks, real.rows[self.members.ravel()], candidate.noise)
        if not (parts := candidate.parts.members):
            return blocks
        features = candidate.parts.unscaled(candidate.part_columns(rows.X))
        names = np.concatenate([[part.name] * len(part.groups) for part in parts])
        numbers = np.concatenate([part.groups for part in parts])[:, None]
        groups = {
            name: move(1.0 * (names == name)[:, None] * (numbers == np.arange(len(variances))))
            for name, variances in candidate.part_variances().items()
        }
        return blocks._replace(features=move(features.reshape(*shape, -1)), groups=groups)

    def rate(self, candidate: Candidate) -> Score:
        """Give a candidate's score, without derivatives."""
        return self.objective(candidate, derivatives=False)(np.zeros(candidate.n_free))

    def likeliest(self, candidates: list[Candidate]) -> Candidate:
        """Give the best of some starts."""
        return min(candidates, key=lambda candidate: self.rate(candidate).loss)

    def race(self, groups: list[list[Candidate]], steps: int) -> Candidate:
        """Take steps from the likeliest of each group on a few blocks, and give the winner."""
        step = max(len(self.members) // _BLOCKS_OF_A_RACE, 1)
        members, stage = self.members[::step], self.stage._replace(n_blocks=1)
        few = Sample(self.problem, stage, members, self.is_near[::step])
        trials = [few.improve(few.likeliest(group), steps) for group in groups]
        return min(trials, key=lambda trial: trial.score.loss).candidate

    def improve(self, candidate: Candidate, steps: int, target: float = np.inf) -> Trial:
        """Take Newton steps, giving up early if the loss will not get down to `target`."""
        # Where the rows make a sample cheaper than its stage allows for, spend the time on steps.
        n_blocks, n = self.members.shape
        spare = np.clip(self.stage.n_blocks * self.stage.n_rows**3 / (n_blocks * n**3), 1, 3)
        x, result = minimise(
            self.objective(candidate),
            Coordinates(candidate.parameters).bounds(),
            steps=round(steps * spare),
            tolerance=self.stage.tolerance * self.size / spare**3,
            target=target,
            large=_LARGE_GAIN * self.size,
        )
        return Trial(candidate.moved(x), result)

    def gain(self, old: Trial, new: Trial) -> float:
        """Give what `new` gains, in nats: half by likelihood, half by leave-one-out error.

        The likelihood alone can be won by explaining a few odd rows, or ones that repeat. A
        block's far rows lie alone, so their error tells how a candidate would fill a hole.
        """
        if not np.isfinite(new.score.loss):
            return -np.inf
        share, before, after = self.is_near.mean(), old.score, new.score
        by_error = share * np.log(before.squared_error / after.squared_error)
        by_error += (1 - share) * np.log(before.far_error / after.far_error)
        by_error *= self.size / 2
        return (old.score.loss - new.score.loss + by_error) / 2

    def objective(
        self, candidate: Candidate, *, derivatives: bool = True
    ) -> Callable[[np.ndarray], Score]:
        """Give the score as a function of the coordinates about a candidate."""
        problem, blocks, parameters = self.problem, self.blocks(candidate), candidate.parameters
        move = problem.engine.backend.asarray
        moves = {name: move(1.0 * each.moves.T) for name, each in parameters.items()}
        penalty = problem.has_priors and Penalty.of(candidate, problem.typical_weight)

        is_large = self.members.size > _ROWS_FOR_FLOAT32 and not is_object(candidate.kernel)
        quick = [blocks.in_float32()] if is_large else []
        _, extent = self._mapped(candidate.inputs)

        def at(x: np.ndarray) -> Score:
            moved = candidate.moved(x)
            if quick and (extent * moved.stretch.value).max() < _MOST_SCALES_FOR_FLOAT32:
                if np.isfinite((result := on(quick[0], moved, x)).loss):
                    return result
                quick.clear()
            return on(blocks, moved, x)

        def on(blocks: Blocks, moved: Candidate, x: np.ndarray) -> Score:
            normal = partial(score, moved.covariance(), moved.noise, engine=problem.engine)
            normal = partial(normal, rescale=problem.rescale, deviations=moved.part_deviations())
            if real := problem.non_normal:
                result = real.score(
                    normal, moved, blocks, self.members, moves if derivatives else {}
                )
            else:
                result = normal(blocks, moves=moves if derivatives else None)
            return penalty.added(result, x, rescale=problem.rescale) if penalty else result

        return at
