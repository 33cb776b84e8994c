"""A model under trial: its input map, its kind of kernel, and its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phimap.features.parts.base import Part, Parts
from phimap.gp.groups import Grouping
from phimap.gp.input_map import Carried, InputMap
from phimap.gp.tuning.parameters import Coordinates, Parameter
from phimap.kernels.objects import ObjectKernel, is_object
from phimap.kernels.stationary import Stationary

# For targets and columns of about unit size. Wider bounds admit only what rounding would swamp.
NOISE_BOUNDS = np.log([1e-11, 1e6])
WEIGHT_BOUNDS = np.log([1e-8, 1e8])
STRETCH_BOUNDS = np.log([1e-5, 1e7])


@dataclass(frozen=True)
class Candidate:
    """The parameters are ``"noise"``, and those that the kernel names in its derivatives.

    A named kernel has ``"weights"`` (terms,) and ``"stretch"`` (terms, columns), the inverse length
    scales. A kernel object has its ``"theta"``. Each part has its variances, under its own name.
    The variances of the groups' own features are the ``"effects"``.
    """

    inputs: InputMap
    kernel: Any  # each term's name, or a scikit-learn kernel
    parameters: Mapping[str, Parameter]
    unit: float  # the variance, in the targets' own units, that counts as 1 here
    parts: Parts = field(default_factory=Parts)
    carried: Carried | None = None
    n_rows: int = 0  # on which its form was chosen
    # Where a parameter's entries differ in kind, each one's own prior: the logs' centre and width.
    priors: Mapping[str, np.ndarray] = field(default_factory=dict)
    grouping: Grouping | None = None

    @property
    def noise(self) -> float:
        """The noise variance."""
        return float(self.parameters["noise"].value)

    @property
    def stretch(self) -> Parameter:
        """A named kernel's inverse length scales."""
        return self.parameters["stretch"]

    @property
    def n_free(self) -> int:
        """The number of values that are tuned."""
        return sum(len(parameter.moves) for parameter in self.parameters.values())

    @property
    def shares_scales(self) -> bool:
        """Whether a named kernel has one tuned length scale for all of several columns."""
        if "stretch" not in self.parameters:
            return False
        own = self.stretch.log[0, : len(self.inputs.scaling.scale)]
        return bool(len(own) > 1 and len(self.stretch.moves) and not np.ptp(own))

    @property
    def is_held(self) -> bool:
        """Whether some length scales can move only together."""
        return "stretch" in self.parameters and 0 < len(self.stretch.moves) < self.stretch.log.size

    def covariance(self) -> Stationary | ObjectKernel:
        """Give the kernel on the input map's columns."""
        if not is_object(self.kernel):
            return self.named_kernel()
        theta = self.parameters["theta"].log
        tuned = self.kernel.clone_with_theta(theta) if len(theta) else self.kernel
        return ObjectKernel(tuned, self.inputs.scaling.scale, self.unit)

    def named_kernel(self) -> Stationary:
        """Do so for a candidate that is known to have no kernel object."""
        return Stationary(self.kernel, self.parameters["weights"].value, self.stretch.value)

    def part_variances(self) -> dict[str, np.ndarray]:
        """Give each part's prior variances."""
        return {part.name: self.parameters[part.name].value for part in self.parts.members}

    def part_deviations(self) -> np.ndarray:
        """Give the prior deviation of the weight of each of the parts' own features."""
        return replace(self.parts, fade=None).with_variances(self.part_variances()).deviations

    def part_columns(self, X: np.ndarray) -> np.ndarray:
        """Give the columns that the parts act on."""
        u = self.inputs(X)
        return u if self.carried is None else np.hstack([u, self.carried(X)])

    def with_part(self, part: Part, variance: float) -> "Candidate":
        """Add a part, or replace the one of its name. Its groups share the variance evenly."""
        n = part.groups.max() + 1
        members = (*(each for each in self.parts.members if each.name != part.name), part)
        added = {part.name: Parameter.of(np.full(n, np.log(variance / n)), WEIGHT_BOUNDS)}
        return replace(self.with_parameters(**added), parts=replace(self.parts, members=members))

    def with_grouping(self, grouping: Grouping | None) -> "Candidate":
        """Let each group depart from the others in these features, if there are any."""
        if grouping is None:
            return self
        ties = grouping.variances
        variances = Parameter.of(np.log(0.3 / (1 + ties.max())) + 0 * ties, WEIGHT_BOUNDS, ties)
        return replace(self.with_parameters(effects=variances), grouping=grouping)

    def metric(self, X: np.ndarray) -> np.ndarray:
        """Give the stretch of each column under which distance tells how far the kernel falls."""
        return self.covariance().metric(X, self.inputs)

    def with_parameters(self, **parameters: Parameter) -> "Candidate":
        """Give a copy with some parameters replaced or added."""
        return replace(self, parameters={**self.parameters, **parameters})

    def moved(self, x: np.ndarray) -> "Candidate":
        """Give the candidate at a point of the coordinates about this one."""
        return replace(self, parameters=self._coordinates.parameters(x))

    @cached_property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.parameters)

    def with_noise(self, noise: float) -> "Candidate":
        """Give a copy with this noise variance, unless the user has fixed it."""
        return self.with_parameters(noise=self.parameters["noise"].at(np.log(noise)))

    def shortened(self, times: float) -> "Candidate":
        """Give a copy whose length scales are so many times shorter."""
        return self.with_parameters(stretch=self.stretch.at(self.stretch.log + np.log(times)))

    def with_term(self, name: str, weight: float, stretch: np.ndarray) -> "Candidate":
        """Add a term to a named kernel, with inverse length scales of the shape (1, columns)."""
        weights = self.parameters["weights"].joined(
            Parameter.of(np.log([weight]), WEIGHT_BOUNDS), 0
        )
        stretches = self.stretch.joined(Parameter.of(np.log(stretch), STRETCH_BOUNDS), axis=0)
        wider = self.with_parameters(weights=weights, stretch=stretches)
        return replace(wider, kernel=(*self.kernel, name))

    def only_term(self, i: int) -> "Candidate":
        """Give the candidate with one term, which takes over the others' variance."""
        weights, stretch = self.parameters["weights"], self.stretch
        own = Parameter.of([np.log(weights.value.sum())], WEIGHT_BOUNDS, weights.ties[0])
        stretch = Parameter.of(stretch.log[[i]], STRETCH_BOUNDS, stretch.ties[[i]])
        return replace(self.with_parameters(weights=own, stretch=stretch), kernel=(self.kernel[i],))

    def held(self) -> "Candidate":
        """Keep the ratios among each term's length scales, and among the curves' variances."""
        ties = {"stretch": np.arange(len(self.kernel))[:, None], "curves": 0}
        return self._with_ties(ties)

    def released(self) -> "Candidate":
        """Let each of those move on its own."""
        return self._with_ties({"stretch": None, "curves": None})

    def _with_ties(self, ties: dict[str, Any]) -> "Candidate":
        tied = {
            name: Parameter.of(each.log, (each.low, each.high), ties[name])
            for name, each in self.parameters.items()
            if name in ties
        }
        return self.with_parameters(**tied)

    def with_more_columns(self, inputs: InputMap, stretch: np.ndarray) -> "Candidate":
        """Switch to an input map with more columns, at these inverse scales for each term."""
        wider = self.stretch.joined(Parameter.of(np.log(stretch), STRETCH_BOUNDS), axis=1)
        return replace(self.with_parameters(stretch=wider), inputs=inputs)
