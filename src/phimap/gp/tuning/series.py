"""The covariance of a model with ``time``, where the filter of `phimap.gp.series` does not suffice.

Its parts are a line, slow bends and each season's harmonics. Its kernel has two terms: one in the
other columns, the seasons' phases and slow time, by which a season drifts and interacts; and a
rough level in time alone.
"""

from dataclasses import replace

import numpy as np

from phimap.features.parts.base import Part
from phimap.features.parts.columns import Lines
from phimap.features.parts.series import Bends, Jumps, MonthEnds, Season
from phimap.gp.input_map import standardised
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.rows import Rows
from phimap.gp.series.search import find_form
from phimap.gp.settings import Given
from phimap.gp.tuning.covariance import Covariance
from phimap.gp.tuning.parameters import STRETCH_BOUNDS, Parameter
from phimap.gp.tuning.textbook import NamedFamily
from phimap.kernels.stationary import Stationary

# Typical values for standardised targets and times, and the widths of their logarithms' priors. A
# short series easily passes off its level's wandering as a bend, and would follow it for ever.
_SLOPE, _BENDS, _SEASON, _LINES = (0.3, 1.5), (0.01, 1.0), (0.3, 1.5), (0.05, 1.5)
_DRIFT_STRETCH, _LEVEL_STRETCH, _PHASE_STRETCH = (0.5, 1.0), (2.0, 1.5), (1.0, 1.0)
_COLUMN_STRETCH = (0.5, 1.5)


def series_covariance(rows: Rows, Y: np.ndarray, given: Given) -> Covariance:
    """Give it with the seasons, jumps and calendar effects that the filter finds in targets Y."""
    X, time, d, found = rows.X, given.time or 0, rows.X.shape[1], tuple[Part, ...]()
    if len(rows) > 3:
        found = find_form(Rows(X, Y, rows.weights), given, NORMAL).best.form.parts
    cycles = tuple(part.period for part in found if isinstance(part, Season))
    inputs, k = replace(standardised(X), time=time, cycles=cycles, zone=given.zone), len(cycles)

    # The first term has a scale for each column and each season. The second has one, for time.
    ties = np.full((2, d + 2 * k), -1)
    ties[0], ties[1, time] = np.r_[: d + k, d : d + k], d + k
    priors = [(_COLUMN_STRETCH[0] / np.sqrt(d), _COLUMN_STRETCH[1])] * d
    priors[time] = _DRIFT_STRETCH
    typical, widths = np.transpose([*priors, *[_PHASE_STRETCH] * k, _LEVEL_STRETCH])
    parameters = {
        "variances": Parameter.variance([0.05 if d == 1 else 0.2, 0.1], 1.5),
        "stretch": Parameter.of(np.log(typical), widths),
    }
    names = ("matern12" if d == 1 else "matern32", "matern12")
    stretch = np.where(ties < 0, np.exp(STRETCH_BOUNDS[0]), 1.0)
    base = Stationary(names if given.is_auto else (given.kernel,) * 2, np.ones(2), stretch)
    u = inputs(X)
    whole = Covariance(NamedFamily(inputs, u, base, ties, parameters), rows)
    whole = whole.with_part(Lines.of("slope", u, np.array([time]), fades=False), *_SLOPE)
    whole = whole.with_part(Bends.of(u, time), *_BENDS)
    for part in found:
        if isinstance(part, Season | Jumps | MonthEnds):
            whole = whole.with_part(part, *_SEASON)
    if d > 1 and given.has_lines(d):
        others = np.delete(np.arange(d), time)
        whole = whole.with_part(Lines.of("linear", u, others, fades=True), *_LINES)
    return whole
