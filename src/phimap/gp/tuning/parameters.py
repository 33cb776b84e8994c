"""The values that tuning learns, by name, and their priors."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Values: TypeAlias = dict[str, np.ndarray]

# For the logarithms of variances and of inverse length scales, with targets and columns of about
# unit size. Wider bounds admit only what rounding would swamp.
VARIANCE_BOUNDS = np.log([1e-12, 1e8])
STRETCH_BOUNDS = np.log([1e-6, 1e7])
DEGREES = 4
"""Of the Student-t priors. Their tails give way as soon as the rows insist."""


class Parameter(NamedTuple):
    """An array of values, most of them logarithms. All its arrays have its shape."""

    start: np.ndarray
    centre: np.ndarray  # of the prior
    width: np.ndarray  # the prior's scale
    low: np.ndarray
    high: np.ndarray
    rate: np.ndarray  # how fast the loop moves it, as a multiple of the usual
    rough: np.ndarray  # how much it falls with the roughness, which the loop shares out

    @classmethod
    def of(
        cls, centre: Any, width: Any, bounds: Any = STRETCH_BOUNDS, rate: Any = 1, rough: Any = 0
    ) -> "Parameter":
        """Broadcast the arrays, and start from the prior's centre."""
        centre = np.array(centre, float)
        others = (np.full(centre.shape, each, float) for each in (width, *bounds, rate, rough))
        return cls(centre, centre, *others)

    @classmethod
    def variance(cls, typical: Any, width: Any, rough: Any = 0) -> "Parameter":
        """Give the logarithms of some variances.

        They move fast, so that a term which is too strong at first shrinks and keeps its scales.
        Otherwise it would lengthen them, and could no longer find the detail that it is there for.
        """
        return cls.of(np.log(typical), width, VARIANCE_BOUNDS, rate=3, rough=rough)

    def prior_gradient(self, x: np.ndarray) -> np.ndarray:
        """Give the gradient of minus the log prior."""
        apart = x - self.centre
        return (DEGREES + 1) * apart / (DEGREES * self.width**2 + apart**2)


class Layout:
    """Named parameters as one vector, which is what an optimiser sees."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self.shapes = {name: each.start.shape for name, each in parameters.items()}
        ends = accumulate((each.start.size for each in parameters.values()), initial=0)
        self._places = [slice(*pair) for pair in pairwise(ends)]
        fields = ({name: each[i] for name, each in parameters.items()} for i in range(7))
        self.whole = Parameter(*map(self.joined, fields))

    def joined(self, values: Values) -> np.ndarray:
        """Give the vector of some named values. Any other names are left out."""
        return np.concatenate([np.empty(0), *(values[name] for name in self.shapes)], axis=None)

    def split(self, x: np.ndarray) -> Values:
        """Give the named values of a vector."""
        pairs = zip(self.shapes.items(), self._places, strict=True)
        return {name: x[place].reshape(shape) for (name, shape), place in pairs}
