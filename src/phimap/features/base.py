"""What the three kernel feature maps share: the transformer around a basis, and the residual."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import rowwise
from phimap.data.validation import validate
from phimap.features.parts.base import Parts
from phimap.kernels.base import Kernel, Scaling, per_column
from phimap.kernels.grouped import Grouped, GroupEffects
from phimap.kernels.objects import (
    ObjectKernel,
    check_kernel,
    effective_scales,
    is_object,
    split_noise,
)
from phimap.kernels.stationary import ORDERS, Stationary


class Basis(Protocol):
    """A finite φ on scaled rows, with ``φ(z)ᵀφ(z') ≤ k(z, z')`` in the sense of kernels."""

    @property
    def kernel(self) -> Kernel:
        """The kernel that φ stands in for."""

    @property
    def size(self) -> int:
        """The number of features."""

    def __call__(self, z: Array) -> Array:
        """Give the rows' features."""


@dataclass(frozen=True)
class FeatureMap:
    """All of φ: a kernel's features, and then the parts'.

    The last columns of z may be there for the parts and the groups alone. They are too small to
    move a distance. The groups' effects have no features, so they are all in the residual.
    """

    basis: Basis
    parts: Parts = field(default_factory=Parts)
    n_carried: int = 0
    effects: GroupEffects | None = None

    @cached_property
    def kernel(self) -> Kernel:
        """The kernel that the first features stand in for."""
        shared = self.basis.kernel
        return shared if self.effects is None else Grouped(shared, self.effects)

    @property
    def n_kernel(self) -> int:
        """The number of the kernel's features."""
        return self.basis.size

    @property
    def size(self) -> int:
        """The number of features."""
        return self.basis.size + self.parts.size

    def __call__(self, z: Array) -> Array:
        """Give the rows' features."""
        own = self.basis(z[:, : z.shape[1] - self.n_carried])
        return backend_of(z).xp.concat([own, self.parts(z)], axis=1) if self.parts.size else own


def residual_variance(basis: FeatureMap, z: Array, phi: Array) -> Array:
    """Give ``r(z, z) = k(z, z) - |φ(z)|²``, of the kernel's features alone."""
    xp, own = backend_of(z).xp, phi[..., : basis.n_kernel]
    return xp.clip(basis.kernel.diagonal(z) - xp.vecdot(own, own), 0, None)


def residual_matrix(basis: FeatureMap, z: Array, phi: Array) -> Array:
    """Give ``r(z, z') = k(z, z') - φ(z)ᵀφ(z')`` among the rows, likewise."""
    return backend_of(z).subtract_outer(basis.kernel(z), phi[..., : basis.n_kernel])


class KernelFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that scales rows and gives them to a basis. Subclasses build the basis."""

    kernel: Any
    length_scale: Any

    @property
    def _needs_cpu(self) -> bool:
        return is_object(self.kernel)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the feature map from training rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Finite numbers.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        engine = Engine.of(self)
        X = validate(self, X, dtype=np.float64)
        check_kernel(self.kernel, list(ORDERS))
        scale = per_column("length_scale", self.length_scale, X.shape[1])
        if not is_object(self.kernel):
            # The median keeps most rows near 0, where subtraction loses no digits.
            inputs = Scaling(np.median(X, axis=0), scale)
            return self._build(X, inputs, Stationary.plain(self.kernel, X.shape[1]), engine)
        if (scale != 1).any():
            raise ValueError(
                "A kernel object has its own length scales. Set them there, and leave "
                "length_scale out."
            )
        covariance, _ = split_noise(self.kernel)
        scale = effective_scales(covariance, X)
        return self._build(X, Scaling(0 * scale, scale), ObjectKernel(covariance, scale), engine)

    def _build(
        self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine, **options: Any
    ) -> Self:
        """Fit to valid rows under any input map and kernel; a GP gives the ones it has tuned."""
        self.n_features_in_ = X.shape[1]
        return self._use(inputs, FeatureMap(self._make_basis(X, inputs, kernel, engine, **options)))

    def _use(self, inputs: Callable, phi: FeatureMap) -> Self:
        self._basis, self._parts, self._n_carried = phi.basis, phi.parts, phi.n_carried
        self._inputs, self._n_features_out = inputs, phi.size
        return self

    @property
    def _map(self) -> FeatureMap:
        return FeatureMap(self._basis, self._parts, self._n_carried)

    def _make_basis(self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine) -> Basis:
        raise NotImplementedError

    @rowwise
    def transform(self, X: Any) -> np.ndarray:
        """Give φ(x) for each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Finite numbers, in the columns seen by `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            float32 for float32 input, otherwise float64.
        """
        X = self._validate(X)
        phi = replace(self._map, basis=self._basis_for(X.dtype))
        return self._fill(np.empty((len(X), phi.size), X.dtype), X, phi)

    @rowwise
    def residual(self, X: Any) -> np.ndarray:
        """Give the variance that φ misses at each row, ``k(x, x) - |φ(x)|²``.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Finite numbers, in the columns seen by `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            From 0, where φ is as good as the kernel, to ``k(x, x) = 1``, where it knows nothing.
        """
        X = self._validate(X)
        return self._fill(np.empty(len(X), X.dtype), X, self._residual)

    def _residual(self, z: Array) -> Array:
        return residual_variance(self._map, z, self._map(z))

    def _basis_for(self, dtype: np.dtype) -> Basis:
        return self._basis

    def _validate(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "_basis")
        return validate(self, X, dtype=[np.float64, np.float32], reset=False)

    def _fill(self, out: np.ndarray, X: np.ndarray, function: Callable) -> np.ndarray:
        engine = Engine.of(self)

        def fill(rows: slice) -> None:
            z = engine.backend.asarray(self._inputs(X[rows]))
            out[rows] = engine.backend.to_numpy(function(z))

        row_bytes = 32 * (self._map.size + X.shape[1])
        engine.each(fill, engine.slices(len(X), row_bytes), "Features")
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
