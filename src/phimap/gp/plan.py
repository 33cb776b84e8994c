"""What a fit is asked to do."""

from dataclasses import dataclass

import numpy as np

from phimap.features.base import KernelFeatures
from phimap.gp.input_map import Carried
from phimap.gp.settings import Given
from phimap.gp.tuning.parameters import Values


@dataclass(frozen=True)
class Plan:
    """An estimator's arguments, checked."""

    given: Given
    features: KernelFeatures  # a template, or a fitted map to use as it is
    correction: str
    n_neighbors: int | None  # None is to be chosen
    hold_out: bool
    robust: bool
    start: Values | None
    carried: Carried | None
    wild: np.ndarray  # the rows with a cell so far out that tuning must not see them
    may_resize: bool  # whether the number of landmarks is to be chosen
    many_series: bool  # whether each group has the filter's whole model
    widens: bool  # whether a forecast's variance may grow to suit past ones
    has_labels: bool  # whether the targets are the indicators of classes
    order: np.ndarray  # in which the columns get their random numbers
