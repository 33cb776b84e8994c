"""What the three kernel feature maps share: the transformer around a basis, and the residual."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.compute.rollback import all_or_nothing
from phimap.data.rowwise import rowwise
from phimap.data.validation import validate
from phimap.kernels.base import Kernel, Scaling, per_column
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


def residual_variance(basis: Basis, z: Array, phi: Array) -> Array:
    """Give ``r(z, z) = k(z, z) - |φ(z)|²``."""
    xp = backend_of(z).xp
    return xp.clip(basis.kernel.diagonal(z) - xp.vecdot(phi, phi), 0, None)


def residual_matrix(basis: Basis, z: Array, phi: Array) -> Array:
    """Give ``r(z, z') = k(z, z') - φ(z)ᵀφ(z')`` among the rows."""
    return backend_of(z).subtract_outer(basis.kernel(z), phi)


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

    def _build(self, X: np.ndarray, inputs: Callable, kernel: Kernel, engine: Engine) -> Self:
        """Fit to valid rows under any input map and kernel; a GP gives the ones it has tuned."""
        self._basis = self._make_basis(X, inputs, kernel, engine)
        self._inputs = inputs
        self.n_features_in_ = X.shape[1]
        self._n_features_out = self._basis.size
        return self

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
        basis = self._basis_for(X.dtype)
        return self._fill(np.empty((len(X), basis.size), X.dtype), X, basis)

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
        return residual_variance(self._basis, z, self._basis(z))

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

        row_bytes = 32 * (self._basis.size + X.shape[1])
        engine.each(fill, engine.slices(len(X), row_bytes), "Features")
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
