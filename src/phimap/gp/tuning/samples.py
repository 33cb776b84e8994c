"""Trying candidates on a sample of blocks, at a cost that does not grow with the rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.nystroem import LandmarkBasis
from phimap.gp.factor import add_to_diagonal
from phimap.gp.groups import together
from phimap.gp.input_map import InputMap
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import Rows
from phimap.gp.tuning.blocks import Blocks
from phimap.gp.tuning.budget import Stage
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Score, score
from phimap.gp.tuning.newton import minimise
from phimap.gp.tuning.parameters import Coordinates
from phimap.gp.tuning.priors import Penalty
from phimap.gp.tuning.sites import NonNormal
from phimap.kernels.objects import is_object

# A step that gains over so many nats a row is not counted, since the optimum is still far away.
_LARGE_GAIN = 0.05
# Fewer rows are quick enough in float64. And over more length scales than this, float32 would lose
# the gaps between near rows when derivatives square the coordinates.
_ROWS_FOR_FLOAT32, _MOST_SCALES_FOR_FLOAT32 = 600, 1000
_ROWS_OF_A_GROUP = 32  # that stay together. More would leave a block too few groups to compare.


Objective = Callable[[np.ndarray], Score]


class Trial(NamedTuple):
    """A candidate, and its score on a sample."""

    candidate: Candidate
    score: Score
    multiple: float  # of its covariance, that the targets call for; 1 unless each has its own


@dataclass(frozen=True)
class Problem:
    """Rows with standardised targets, and what every sample of them shares."""

    rows: Rows
    rescale: bool  # whether each target has its own multiple of the covariance
    rng: np.random.Generator
    engine: Engine
    has_priors: bool = False
    non_normal: NonNormal | None = None  # the real rows, if the targets are only a first guess

    @cached_property
    def typical_weight(self) -> float:
        """The weight of a row whose noise the prior describes."""
        return 1.0 if self.non_normal else float(np.median(self.rows.weights))

    def sample(self, candidate: Candidate, stage: Stage) -> "Sample":
        """Draw blocks evenly over the space, with near meaning what it means to the candidate."""
        n, X = len(self.rows), self.rows.X
        n_blocks, size = stage.shape(n)
        if n_blocks == 1:
            return Sample(self, stage, np.arange(n)[None], np.ones((1, n), bool))
        n_near, order = int(size * stage.near_share), self.rng.permutation(n)
        z, backend = candidate.inputs(X) * candidate.metric(X), self.engine.backend
        if candidate.grouping is not None:
            z = together(z, np.asarray(self.rows.group), _ROWS_OF_A_GROUP)
        cells = backend.split_rows(backend.asarray(z), n_near + 1)
        places = (np.arange(n_blocks) + self.rng.random()) * len(cells) / n_blocks
        near = [cells[place][:size] for place in places.astype(int)]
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

    @cached_property
    def rows(self) -> Rows:
        """The blocks' rows, one block after another."""
        return self.problem.rows[self.members.ravel()]

    def _mapped(self, inputs: InputMap) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows under an input map, and each column's range. Most trials share one map."""
        if self._last.get("inputs") is not inputs:
            self._last.update(inputs=inputs, u=(u := inputs(self.rows.X)), extent=np.ptp(u, 0))
        return self._last["u"], self._last["extent"]

    def blocks(self, candidate: Candidate) -> Blocks:
        """Give the blocks as a candidate's kernel sees them."""
        rows, shape = self.rows, self.members.shape
        flat = self._mapped(candidate.inputs)[0], rows.Y, 1 / rows.weights
        move = self.problem.engine.backend.asarray
        seen = Observed(*(move(each.reshape(shape + each.shape[1:])) for each in flat))
        blocks = Blocks(seen)
        if candidate.grouping is not None:
            group, psi = np.asarray(rows.group), candidate.grouping(rows.X)
            psi *= candidate.parameters["effects"].value ** 0.5
            blocks = blocks._replace(
                member_of=move(group.reshape(shape)), effects=move(psi.reshape(*shape, -1))
            )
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
        return self._scorer(candidate, self.blocks(candidate), None)(np.zeros(candidate.n_free))

    def likeliest(self, candidates: list[Candidate]) -> Candidate:
        """Give the best of some starts."""
        return min(candidates, key=lambda candidate: self.rate(candidate).loss)

    def left_out(self, candidate: Candidate, landmarks: np.ndarray) -> Score:
        """Predict each row from the others, with landmarks that all blocks share."""
        blocks = self.blocks(candidate)
        if len(landmarks):
            kernel, z = candidate.covariance(), candidate.inputs(landmarks)
            # Random landmarks may lie close together. Jitter only moves more into the residual.
            lower = NUMPY.cholesky(add_to_diagonal(kernel(z), 1e-4 * kernel.diagonal(z)))
            blocks = blocks.with_landmarks(LandmarkBasis(kernel, z, lower))
        return self._scorer(candidate, blocks, {})(np.zeros(candidate.n_free))

    def improve(
        self, candidate: Candidate, steps: int | None = None, target: float = np.inf
    ) -> Trial:
        """Take Newton steps, giving up early if the loss will not get down to `target`."""
        # Where few rows make a sample far cheaper than its stage allows, spend the time on steps.
        stage, (n_blocks, n) = self.stage, self.members.shape
        spare = np.clip(0.4 * stage.most_blocks * stage.least_rows**3 / (n_blocks * n**3), 1, 3)
        x, result = minimise(
            self.objective(candidate),
            Coordinates(candidate.parameters).bounds(),
            steps=round(spare * (stage.steps if steps is None else steps)),
            tolerance=stage.tolerance * self.size / spare**3,
            target=target,
            large=_LARGE_GAIN * self.size,
        )
        multiple = np.exp(np.log(result.variances).mean()) if self.problem.rescale else 1.0
        return Trial(candidate.moved(x), result, multiple)

    def objective(self, candidate: Candidate, *, derivatives: bool = True) -> Objective:
        """Give the score as a function of the coordinates about a candidate."""
        move = self.problem.engine.backend.asarray
        moves = {name: move(1.0 * each.moves.T) for name, each in candidate.parameters.items()}
        return self._scorer(candidate, self.blocks(candidate), moves if derivatives else None)

    def _scorer(self, candidate: Candidate, blocks: Blocks, moves: Any) -> Objective:
        """Score in float32 until that fails, and from then on in float64."""
        problem = self.problem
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
            deviations = np.r_[np.ones(blocks.n_landmarks), moved.part_deviations()]
            if moved.grouping is not None:
                change = moved.parameters["effects"].log - candidate.parameters["effects"].log
                sizes = problem.engine.backend.asarray(np.exp(change / 2))
                blocks = blocks._replace(effects=blocks.effects * sizes)
            normal = partial(score, moved.covariance(), moved.noise, engine=problem.engine)
            normal = partial(normal, rescale=problem.rescale, deviations=deviations)
            if real := problem.non_normal:
                result = real.score(normal, moved, blocks, self.members, moves or {})
            else:
                result = normal(blocks, moves=moves)
            return penalty.added(result, x, rescale=problem.rescale) if penalty else result

        return at
