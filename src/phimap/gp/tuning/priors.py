"""Priors on the settings, for targets and columns of about unit size.

On few rows the likelihood's maximum is an accident: a scale or the noise goes to 0, or the
amplitude runs away to imitate a polynomial. The logarithms have Student's t priors, whose tails
give way as soon as the rows insist.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.marginal import Score
from phimap.gp.tuning.parameters import FIXED, Coordinates

_DEGREES = 4.0


class Prior(NamedTuple):
    """The prior of a parameter with several entries, which share a learned mean."""

    typical: float  # their sum if they are variances, and else their root sum of squares
    shared: float  # the deviation of their mean logarithm
    own: float = 1.0  # and that of each about it


PRIORS = {
    "noise": Prior(0.05, 2.0),
    "weights": Prior(0.5, 1.25, 3.0),
    "stretch": Prior(0.7, 1.0, 1.0),
    "constant": Prior(0.5, 0.5),
}
_OF_A_PART = Prior(0.1, 1.5, 1.5)
# A second term's detail often lies in a few columns, such as a place or a day, at any scale.
_WIDER_FOR_DETAIL = 4.0


@dataclass(frozen=True)
class Penalty:
    """Minus the log prior, whose standardised residuals are linear in tuning's coordinates."""

    start: np.ndarray  # (r,)
    slopes: np.ndarray  # (r, p)
    by_variance: np.ndarray  # (r,)  their slopes by the log of a multiple of the covariance

    @classmethod
    def of(cls, candidate: Candidate, typical_weight: float) -> "Penalty":
        """Give the penalty about a candidate's values."""
        places, n_free = Coordinates(candidate.parameters).places, candidate.n_free
        tables = [np.empty((0, 2 + n_free))]
        for name, parameter in candidate.parameters.items():
            if name == "theta":
                continue
            # A row for each entry: its value, its slope by the multiple, and those by coordinates.
            table = np.zeros((parameter.log.size, 2 + n_free))
            table[:, 0], table[:, 1] = parameter.log.ravel(), name != "stretch"
            table[:, 2:][:, places[name]] = parameter.moves.T
            table[:, 0] -= np.log(typical_weight) * (name == "noise")
            counts = (parameter.ties.ravel() != FIXED) | (name != "stretch")
            if name in candidate.priors:
                typical, widths = candidate.priors[name].T
                table[:, 0] -= np.log(typical)
                tables.append((table / widths[:, None])[counts])
                continue
            n_terms = len(parameter.log) if name == "stretch" else 1
            for i, entries in enumerate(np.split(np.arange(len(table)), n_terms)):
                if len(own := table[entries[counts[entries]]]):
                    tables.append(_about_their_mean(own, name) / (_WIDER_FOR_DETAIL if i else 1))
        table = np.vstack(tables)
        return cls(table[:, 0], table[:, 2:], table[:, 1])

    def added(self, score: Score, x: np.ndarray | None, *, rescale: bool) -> Score:
        """Give a score with the penalty; with derivatives, if it has them, at the point x."""
        residuals = self.start if x is None else self.start + self.slopes @ x
        if rescale:
            residuals = residuals + self.by_variance * np.log(score.variances).mean()
        loss = score.loss + (_DEGREES + 1) / 2 * np.log1p(residuals**2 / _DEGREES).sum()
        if not len(score.gradient):
            return replace(score, loss=loss)
        slopes = self.slopes + rescale * np.outer(self.by_variance, score.variances_slope)
        weights = (_DEGREES + 1) / (_DEGREES + residuals**2)
        gradient = score.gradient + (weights * residuals) @ slopes
        curvature = score.curvature + (weights * slopes.T) @ slopes
        return replace(score, loss=loss, gradient=gradient, curvature=curvature)


def _about_their_mean(table: np.ndarray, name: str) -> np.ndarray:
    """Give the rows of some entries' residuals about their mean, and that of the mean's."""
    prior, mean = PRIORS.get(name, _OF_A_PART), table.mean(axis=0, keepdims=True)
    apart = (table - mean) / prior.own
    mean[0, 0] -= np.log(prior.typical) - np.log(len(table)) / (2 if name == "stretch" else 1)
    return np.vstack([apart, mean / prior.shared])
