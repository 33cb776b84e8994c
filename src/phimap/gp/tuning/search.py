"""The search for a model's form: tune two forms, average them, and take the moves that win."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phimap.gp.settings import Given
from phimap.gp.tuning import moves
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.contest import Contest
from phimap.gp.tuning.forms import ROUGH, SMOOTH, averaged, shared_scale, tuned_form
from phimap.gp.tuning.judge import Judge
from phimap.gp.tuning.parts import tries_parts
from phimap.gp.tuning.samples import Problem, Sample, Trial
from phimap.gp.tuning.series import choose_series
from phimap.gp.tuning.targets import stabilised

Move = Callable[[Contest], None]


def choose(problem: Problem, first: Candidate, given: Given) -> Candidate:
    """Settle the form of the model, and bring its parameters near their optimum."""
    n_columns, wanted = problem.rows.X.shape[1], list[Move]()
    if given.time is not None:
        sample, best = choose_series(problem, first, given, BUDGET.search)
        wanted = [moves.smoothen] if given.is_auto and n_columns > 1 else []
    elif not given.is_open:
        sample, best = _named_form(problem, first, given)
        wanted = [moves.smoothen, moves.roughen] if given.is_auto else []
    else:
        start, smooth = _starts(problem, first, given)
        sample = problem.sample(start, BUDGET.search)
        best = sample.improve(start)
        if len(start.kernel) > 1:
            smooth = best.candidate.only_term(0).released()
        wanted = [partial(moves.seek_detail, smooth=smooth)] * (given.signal_variance is None)
        wanted += [moves.add_directions, moves.smoothen, moves.drop_term]
        wanted += [partial(moves.add_parts, given=given)] * tries_parts(given, problem.rows.X)
    if not wanted:
        return best.candidate
    contest = Contest(sample, Judge.of(problem, best.candidate, BUDGET.judge), best)
    for move in problem.engine.track(wanted, "Tuning", len(wanted)):
        move(contest)
    return contest.candidate


def _named_form(problem: Problem, start: Candidate, given: Given) -> tuple[Sample, Trial]:
    """Tune a model whose form the user has given, but perhaps for the kind of kernel."""
    if "stretch" in start.parameters and given.length_scale is None and given.factors is None:
        rough = problem.sample(start, BUDGET.rough)
        start = shared_scale(rough, start, may_map=False).candidate
        if problem.rows.X.shape[1] <= BUDGET.columns_with_scales:
            start = rough.improve(start.released(), 6).candidate
    sample = problem.sample(start, BUDGET.search)
    return sample, sample.improve(start, 20)


def _starts(problem: Problem, first: Candidate, given: Given) -> tuple[Candidate, Candidate]:
    """Give the average of a smooth and a rough form, unless the smooth loses; and the smooth."""
    n_columns = problem.rows.X.shape[1]
    may_map = "linear" not in first.parameters  # a line that was asked for is in the given columns
    sample = stabilised(problem).sample(first, BUDGET.rough)
    shared = shared_scale(sample, first, may_map)
    if n_columns > BUDGET.columns_with_scales:
        return shared.candidate, shared.candidate
    judge = Judge.of(sample.problem, shared.candidate, BUDGET.rough_judge)
    contest = Contest(sample, judge, shared)
    contest.accept(sample.improve(replace(shared.candidate, kernel=(SMOOTH,)).released()))
    for move in [moves.warp] * may_map + [moves.add_ridge]:
        move(contest)
    smooth = contest.candidate
    moves.roughen(contest)
    # A given signal variance describes one term, so a second is not averaged in.
    if contest.candidate is not smooth or given.signal_variance is not None:
        return contest.candidate, smooth
    inputs = replace(smooth.inputs, directions=None)
    rough = replace(shared.candidate, kernel=(ROUGH,), inputs=inputs).released()
    tuned = sample.problem.sample(smooth, BUDGET.search).improve(smooth)
    both = averaged(tuned, tuned_form(replace(sample, problem=problem), rough), problem.rescale)
    return both.held(), smooth


def noise_multiple(problem: Problem, candidate: Candidate) -> float:
    """Give the factor on the noise under which left-out rows have the least squared error.

    Where the noise differs between regions, the likelihood's maximum suits the quiet ones. The
    noisy ones, which hold most of the error, need more smoothing.
    """
    judge, best, most = Judge.of(problem, candidate, BUDGET.judge), 1.0, 0.0
    before = judge.losses(candidate).by_error
    for times in 3.0 ** np.arange(1, 7):
        gain, error = judge.gain(
            before, judge.losses(candidate.with_noise(times * candidate.noise)).by_error
        )
        if not (sure := gain - error) > most - 0.5:
            break
        if sure > most + 0.5:
            best, most = times, sure
    return best
