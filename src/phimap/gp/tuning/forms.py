"""The two forms from which the search starts, and their average.

A smooth form and a rough one are tuned apart, and then their kernels are averaged. That is about as
steady as averaging their predictions, and the result is still one GP.
"""

from dataclasses import replace

import numpy as np

from phimap.gp.input_map import range_scaled
from phimap.gp.tuning.budget import BUDGET
from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.parts import faded
from phimap.gp.tuning.samples import Sample, Trial

SMOOTH, ROUGH = "matern52", "matern12"


def shared_scale(sample: Sample, first: Candidate, may_map: bool) -> Trial:
    """Tune one length scale for all columns, in their deviations or, for pixels, their ranges."""
    starts, X = [first], sample.problem.rows.X
    if may_map and X.shape[1] > 1:
        alike = replace(first, inputs=range_scaled(X))
        starts.append(alike if first.parts.fade is None else faded(alike, X))
    starts = [start.shortened(times) for start in starts for times in (1, 4, 16)]
    return sample.improve(sample.likeliest(starts), 2)


def tuned_form(rough: Sample, start: Candidate) -> Trial:
    """Tune a form on a rough sample, and then on a larger one drawn under the scales so found."""
    start = rough.improve(start).candidate
    return rough.problem.sample(start, BUDGET.search).improve(start)


def averaged(smooth: Trial, rough: Trial, rescale: bool) -> Candidate:
    """Average two forms' kernels and noises, and keep the first's parts.

    With `rescale`, the first term's variance counts as 1.
    """
    first, second = smooth.candidate, rough.candidate
    shares = np.array([1, rough.multiple / smooth.multiple]) if rescale else np.full(2, 0.5)
    # The rough form all but ignores the columns that the smooth one has added.
    n_added = first.inputs.width - second.inputs.width
    added = np.full((1, n_added), np.median(second.stretch.value) / 8)
    both = first.with_term(ROUGH, 1.0, np.hstack([second.stretch.value, added]))
    weights = shares * [each.parameters["weights"].value[0] for each in (first, second)]
    both = both.with_parameters(weights=both.parameters["weights"].at(np.log(weights)))
    return both.with_noise(shares @ [first.noise, second.noise])
