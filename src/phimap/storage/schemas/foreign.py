"""The few objects of scikit-learn and NumPy that a model may hold."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import kernels
from sklearn.pipeline import Pipeline

from phimap.storage.schema import Schema, record

_KERNELS = (
    *("ConstantKernel", "DotProduct", "ExpSineSquared", "Exponentiation", "Matern", "Product"),
    *("PairwiseKernel", "RBF", "RationalQuadratic", "Sum", "WhiteKernel"),
)


def _by_arguments(cls: Any) -> Schema:
    return Schema(cls, lambda value: value.get_params(deep=False), cls)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    bits = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
    generator = np.random.Generator(bits[state["bit_generator"]]())
    generator.bit_generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_generator(state).bit_generator)
    random_state.set_state(state)
    return random_state


SCHEMAS = {
    **{f"sklearn.{name}": _by_arguments(getattr(kernels, name)) for name in _KERNELS},
    "sklearn.Pipeline": _by_arguments(Pipeline),
    "sklearn.FrozenEstimator": record(FrozenEstimator, "estimator"),
    "generator": Schema(
        np.random.Generator, lambda rng: {"state": rng.bit_generator.state}, _generator
    ),
    "random_state": Schema(
        np.random.RandomState, lambda rng: {"state": rng.get_state(legacy=False)}, _random_state
    ),
}
