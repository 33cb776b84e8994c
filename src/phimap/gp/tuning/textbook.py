"""The families that a user can name: a kernel's name with a scale for each column, or an object."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phimap.compute.backend import Array, Backend
from phimap.gp.input_map import InputMap, standardised
from phimap.gp.settings import Given
from phimap.gp.tuning.family import Block, Family, embedded_block
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.kernels.base import Scaling, spread
from phimap.kernels.objects import ObjectKernel, effective_scales
from phimap.kernels.stationary import Stationary

_TYPICAL_VARIANCE, _TYPICAL_STRETCH = 1.5, 0.5
_FAR = 100  # A column whose mean is so many deviations from 0 is centred.


@dataclass
class NamedFamily(Family):
    """One named term. Each method is described in `Family`."""

    plain: InputMap
    rows: np.ndarray  # (n, w)  under that map
    base: Stationary  # the kernel where all parameters are 0
    ties: np.ndarray  # (terms, w)  which entry of "stretch" each inverse length scale has, or -1
    parameters: dict[str, Parameter]

    @classmethod
    def of(cls, X: np.ndarray, given: Given, unit: float, origin: Any = None) -> "NamedFamily":
        """Give one term, for targets whose variance counts in some `unit`."""
        d, inputs = X.shape[1], standardised(X)
        ties = np.arange(d) if given.factors is None else given.factors
        if given.factors is not None:
            # The prior's typical scale then depends on the factors, and not on their categories.
            scale = 0.6 * np.sqrt((given.factors[-1] + 1) / d)
            inputs = InputMap(Scaling(inputs.scaling.center, np.full(d, scale)))
        # A smoother function has longer scales and a larger variance, as a polynomial would.
        parameters = {
            "variances": Parameter.variance([_TYPICAL_VARIANCE], 1.25, rough=-1),
            "all stretch": Parameter.of(np.log(_TYPICAL_STRETCH / d**0.5), 1.0, rough=0.35),
            "stretch": Parameter.of(np.zeros(ties.max() + 1), 1.0),
        }
        if given.signal_variance is not None:
            del parameters["variances"]
        if given.length_scale is not None:
            origin = inputs.scaling.center if origin is None else origin
            inputs, ties = InputMap(Scaling(origin, given.length_scale)), np.full(d, -1)
            del parameters["all stretch"], parameters["stretch"]
        weight = np.full(1, (given.signal_variance or unit) / unit)
        base = Stationary(("matern52" if given.is_auto else given.kernel,), weight, np.ones((1, d)))
        return cls(inputs, inputs(X), base, ties[None], parameters)

    def _kernel(self, x: Values) -> Stationary:
        logs = np.append(x.get("stretch", np.empty(0)) + x.get("all stretch", 0), 0)[self.ties]
        weights = self.base.weights * np.exp(x.get("variances", 0))
        return Stationary(self.base.names, weights, self.base.stretch * np.exp(logs))

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """A scale's gradient is that of its embedded column, times the column."""
        kernel, u = self._kernel(x), self.rows[which] - self.rows[which[0]]
        K, by_terms = embedded_block(embedded := kernel.embed(u), kernel.terms, backend, dtype)

        def pull_back(W: Array, _: np.ndarray) -> Values:
            by_variances, by_rows = by_terms(W)
            by_entry = np.einsum("ij,ij->j", by_rows, embedded)
            tied = np.bincount(self.ties.ravel() + 1, by_entry)[1:]
            return {"variances": by_variances, "stretch": tied, "all stretch": tied.sum()}

        return Block(K, u[:, :0], pull_back)

    def _metric(self, x: Values) -> np.ndarray:
        return self._kernel(x).stretch[0]

    def coordinates(self, x: Values) -> np.ndarray:
        """They are those of predictions."""
        return self.rows * self._metric(x)

    def inputs(self, x: Values) -> InputMap:
        """The scales all go into the map."""
        return replace(self.plain, stretch=self._metric(x))

    def kernel(self, x: Values, inputs: InputMap) -> Stationary:
        """The kernel keeps what the map lacks of its scales."""
        return replace(kernel := self._kernel(x), stretch=kernel.stretch / inputs.stretch)


class ObjectFamily(Family):
    """A scikit-learn kernel, on the columns as they are. Each method is described in `Family`."""

    def __init__(self, X: np.ndarray, kernel: Any, unit: float) -> None:
        # A kernel that measures from 0 would lose a far column's detail to rounding.
        is_far = (np.abs(X.mean(axis=0)) > _FAR * spread(X)) & (not kernel.is_stationary())
        self.plain = InputMap(Scaling(X.mean(axis=0) * is_far, np.ones(X.shape[1])))
        self.X, self.start, self.unit = self.plain(X), kernel, unit
        theta = Parameter.of(kernel.theta, 3.0, kernel.bounds.reshape(-1, 2).T)
        self.parameters = {"theta": theta}

    def _object(self, x: Values) -> Any:
        return self.start.clone_with_theta(x["theta"]) if len(x["theta"]) else self.start

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """The object gives its own derivatives."""
        K, slopes = self._object(x)(self.X[which], eval_gradient=True)

        def pull_back(W: np.ndarray, _: np.ndarray) -> Values:
            return {"theta": np.tensordot(W, slopes) / (2 * self.unit)}

        return Block(K / self.unit, K[:, :0], pull_back)

    def coordinates(self, x: Values) -> np.ndarray:
        """They are those of predictions."""
        return self.X * self.inputs(x).stretch

    def inputs(self, x: Values) -> InputMap:
        """The object's length scales are measured."""
        return replace(self.plain, stretch=1 / effective_scales(self._object(x), self.X))

    def kernel(self, x: Values, inputs: InputMap) -> ObjectKernel:
        """The kernel undoes the map."""
        return ObjectKernel(self._object(x), 1 / np.asarray(inputs.stretch), self.unit)
