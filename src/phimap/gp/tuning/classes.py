"""The search for classes. Sites are slow, so the form is chosen by regressing the indicators.

A label says little, so a plain form stands unless a richer one beats it clearly. That is tried for
two classes only: with more, it takes longer and does not win.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from phimap.compute.engine import Engine
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows
from phimap.gp.tuning import moves
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import WEIGHT_BOUNDS, Candidate
from phimap.gp.tuning.contest import Contest
from phimap.gp.tuning.forms import SMOOTH, shared_scale
from phimap.gp.tuning.judge import DOUBT, Judge, Losses
from phimap.gp.tuning.parameters import Parameter
from phimap.gp.tuning.parts import faded, tries_parts, with_columns
from phimap.gp.tuning.samples import Problem
from phimap.gp.tuning.search import choose
from phimap.gp.tuning.tuner import Task, first_candidate, merged_classes, pose

# A log loss, in nats a row. Below it the classes hardly overlap, so the softmax's amplitude has no
# optimum and its sites do not settle. Regression with a link is then better, and much faster.
_SEPARABLE = 0.25


class _ByLogLoss(Judge):
    """Judges several regressed indicators by their softmax, at its best temperature."""

    def losses(self, candidate: Candidate) -> Losses:
        scaled = self.sample.rows.Y
        low, gap = scaled.min(axis=0), np.ptp(scaled, axis=0) + 1e-30
        indicators = np.clip((self.predictions(candidate).mean - low) / gap, -1, 2)

        def each(log_scale: float) -> np.ndarray:
            return -np.vecdot(scaled > low, log_softmax(np.exp(log_scale) * indicators, axis=1))

        best = each(minimize_scalar(lambda x: each(x).sum(), bounds=(-3, 4), method="bounded").x)
        return Losses(best, best)


def start_for_classes(rows: Rows, task: Task, rng: np.random.Generator, engine: Engine) -> Task:
    """Give the task with a form to start from, and the normal likelihood for separable classes."""
    rows, task = merged_classes(rows), task._replace(last_stage=BUDGET.search)
    X, plain = rows.X, task._replace(likelihood=NORMAL)
    regression, targets = pose(rows, plain, rng, engine)
    first = first_candidate(regression, plain, targets.scale[0] ** 2)
    contest = _plain_form(regression, first)
    form = contest.candidate
    if rows.Y.shape[1] > 1 and contest.losses.total.mean() < _SEPARABLE:
        return plain._replace(start=form)
    if rows.Y.shape[1] == 1:
        rich = choose(regression, first, replace(task.given, trend=None))
        judge = Judge.of(regression, rich, BUDGET.judge)
        price = judge.optimism(max(rich.released().n_free - form.n_free, 0))
        # It has won many choices on these same rows, so some of its lead is luck.
        if judge.margin(judge.losses(form), judge.losses(rich), price) > 2 * DOUBT:
            form = rich

    problem, targets = pose(rows, task, rng, engine)
    first = first_candidate(problem, task, targets.scale[0] ** 2)
    shares = form.parameters["weights"].value
    weights = Parameter.of(np.log(shares / shares.sum()), WEIGHT_BOUNDS)
    start = first.with_parameters(stretch=form.stretch, weights=weights)
    start = faded(replace(start, inputs=form.inputs, kernel=form.kernel), X)
    if tries_parts(task.given, X):
        start = with_columns(start, X, 0.1)
    start = start.held()
    return task._replace(start=problem.sample(start, BUDGET.rough).improve(start).candidate)


def _plain_form(problem: Problem, first: Candidate) -> Contest:
    """Choose between one length scale and one for each column, and whether to warp."""
    X, may_map = problem.rows.X, "linear" not in first.parameters
    sample = problem.sample(first, BUDGET.rough)
    shared = shared_scale(sample, replace(first, kernel=(SMOOTH,)), may_map)
    judge = _ByLogLoss if problem.rows.Y.shape[1] > 1 else Judge
    contest = Contest(sample, judge.of(problem, shared.candidate, BUDGET.rough_judge), shared)
    if X.shape[1] <= BUDGET.columns_with_scales:
        contest.challenge(shared.candidate.released(), X.shape[1], DOUBT / 2)
        if may_map:
            moves.warp(contest)
    return contest
