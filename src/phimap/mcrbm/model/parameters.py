"""A model's weights, checked, with every formula as a method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from phimap.compute.arguments import check_choice, check_number
from phimap.mcrbm.model import energy
from phimap.mcrbm.model.energy import Weights


@dataclass(frozen=True, eq=False, init=False, repr=False)
class McRBMParameters:
    """The weights of a mean-covariance RBM, and its formulas.

    The energy of visible values v, covariance units h_c and mean units h_m is::

        E = -½ (P h_c)ᵀ (Cᵀv)² - b_cᵀh_c  -  vᵀW h_m - b_mᵀh_m  +  ½ λ|v|² - b_vᵀv

    Methods take batches, with one case in each row. They answer in float32 if v is float32, and
    otherwise in float64. The weights are kept as read-only float64 copies.

    Parameters
    ----------
    C : array-like of shape (D, F)
        The factors, which are the filters of the covariance units.
    P : array-like of shape (F, N)
        Pools the factors' squared responses. A model with a density has no positive entry.
    W : array-like of shape (D, M)
        The filters of the mean units.
    b_c, b_m, b_v : array-like of length N, M and D
        Biases, each flat, a column, or one number for all.
    precision : float, default=0
        λ. With 0 the model is as it is usually derived, and has no density.
    normalize : bool, default=False
        Whether the covariance units see ``v / sqrt(mean(v²) + ½)`` in place of v.

    Examples
    --------
    >>> model = McRBMParameters(C=[[2.0]], P=[[-1.0]], W=[[1.0]], b_c=[2.0], b_m=[0.0])
    >>> model.covariance_probabilities([[1.0]])
    array([[0.5]])
    """

    C: np.ndarray
    P: np.ndarray
    W: np.ndarray
    b_c: np.ndarray
    b_m: np.ndarray
    b_v: np.ndarray
    precision: float
    normalize: bool

    def __init__(
        self,
        C: ArrayLike,
        P: ArrayLike,
        W: ArrayLike,
        b_c: ArrayLike,
        b_m: ArrayLike,
        b_v: ArrayLike = 0,
        precision: float = 0,
        normalize: bool = False,
    ) -> None:
        C, P, W = _matrix("C", C), _matrix("P", P), _matrix("W", W)
        if not (len(C) == len(W) > 0 and C.shape[1] == len(P)):
            raise ValueError(
                f"C, P and W must have shapes (D, F), (F, N) and (D, M) with D ≥ 1, but have "
                f"{C.shape}, {P.shape} and {W.shape}. Is one of them transposed?"
            )
        check_number("precision", precision, 0, closed=True)
        check_choice("normalize", normalize, (False, True))
        biases = _bias("b_c", b_c, P.shape[1]), _bias("b_m", b_m, W.shape[1])
        values = C, P, W, *biases, _bias("b_v", b_v, len(C)), float(precision), bool(normalize)
        vars(self).update(zip(Weights._fields, values, strict=True))

    def __repr__(self) -> str:
        (D, M), (F, N) = self.W.shape, self.P.shape
        return (
            f"<McRBMParameters: {D} visible values, {F} factors, {N} covariance units, {M} mean "
            f"units, precision={self.precision:.4g}, normalize={self.normalize}>"
        )

    def covariance_energy(self, v: ArrayLike, h_c: ArrayLike) -> np.ndarray:
        """Give ``-½ (P h_c)ᵀ (Cᵀv)² - b_cᵀh_c`` for each row."""
        return self._evaluate(energy.covariance_energy, v, h_c=h_c)

    def mean_energy(self, v: ArrayLike, h_m: ArrayLike) -> np.ndarray:
        """Give ``-vᵀW h_m - b_mᵀh_m`` for each row."""
        return self._evaluate(energy.mean_energy, v, h_m=h_m)

    def energy(self, v: ArrayLike, h_c: ArrayLike, h_m: ArrayLike) -> np.ndarray:
        """Give the sum of the two energies and ``½ λ|v|² - b_vᵀv`` for each row."""
        return self._evaluate(energy.joint_energy, v, h_c=h_c, h_m=h_m)

    def free_energy(self, v: ArrayLike) -> np.ndarray:
        """Give ``F(v) = -log Σ_h exp(-E(v, h))`` for each row."""
        return self._evaluate(energy.free_energy, v)

    def free_energy_gradient(self, v: ArrayLike) -> np.ndarray:
        """Give ``∂F/∂v``, of shape (rows, D)."""
        return self._evaluate(energy.free_energy_gradient, v)

    def covariance_probabilities(self, v: ArrayLike) -> np.ndarray:
        """Give ``p(h_c = 1 | v)``, of shape (rows, N)."""
        return self._evaluate(lambda w, v: energy.sigmoid(energy.covariance_inputs(w, v)), v)

    def mean_probabilities(self, v: ArrayLike) -> np.ndarray:
        """Give ``p(h_m = 1 | v)``, of shape (rows, M)."""
        return self._evaluate(lambda w, v: energy.sigmoid(energy.mean_inputs(w, v)), v)

    def visible_distribution(self, h_c: ArrayLike, h_m: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Give the Gaussian ``p(v | h_c, h_m)`` for each row of units.

        Returns
        -------
        mean : ndarray of shape (rows, D)
            ``Σ (W h_m + b_v)``.
        covariance : ndarray of shape (rows, D, D)
            ``Σ``, the inverse of ``λI - C diag(P h_c) Cᵀ``.

        Raises
        ------
        ValueError
            If the model normalises, or the inverse does not exist.
        """
        if self.normalize:
            raise ValueError(
                "With normalize=True, p(v | h) is not Gaussian. Draw from the model with "
                "McRBM.from_parameters(parameters).sample()."
            )
        units = self._batches(h_c=h_c, h_m=h_m)
        inverse, shift = energy.visible_gaussian(
            weights_of(self), *(h.astype(float) for h in units)
        )
        values, axes = np.linalg.eigh(inverse)
        singular = values[:, 0] <= len(self.C) * np.finfo(float).eps * values[:, -1]
        if singular.any():
            raise ValueError(
                f"p(v | h) has no covariance in row {singular.argmax()}: λI - C diag(P h_c) Cᵀ is "
                "singular or not positive definite, so nothing holds v in along some direction. "
                "Give a precision above 0, and P no positive entries."
            )
        covariance = axes / values[:, None, :] @ axes.mT
        mean, dtype = (covariance @ shift[..., None])[..., 0], np.result_type(*units)
        return mean.astype(dtype), covariance.astype(dtype)

    def _batches(self, **batches: ArrayLike) -> list[np.ndarray]:
        widths = {"v": len(self.C), "h_c": len(self.b_c), "h_m": len(self.b_m)}
        checked = {
            name: check_array(
                rows, dtype=[np.float64, np.float32], ensure_min_features=0, input_name=name
            )
            for name, rows in batches.items()
        }
        n_rows = len(next(iter(checked.values())))
        for name, rows in checked.items():
            if rows.shape != (n_rows, widths[name]):
                raise ValueError(
                    f"{name} must have shape {(n_rows, widths[name])}, with one case in each row, "
                    f"but has {rows.shape}."
                )
        return list(checked.values())

    def _evaluate(self, formula: Any, v: ArrayLike, **units: ArrayLike) -> np.ndarray:
        batches = self._batches(v=v, **units)
        with np.errstate(over="ignore", invalid="ignore"):
            values = formula(weights_of(self), *(rows.astype(float) for rows in batches))
            return checked_result(values.astype(batches[0].dtype))


def checked_result(values: np.ndarray) -> np.ndarray:
    """Refuse a result that overflowed."""
    if not np.isfinite(values).all():
        raise ValueError(
            f"Some rows are so large that the result overflows {values.dtype}. Check that they "
            "are in the units that the model expects."
        )
    return values


def weights_of(parameters: McRBMParameters) -> Weights:
    """Give the bare numbers, which the formulas take."""
    return Weights(*(getattr(parameters, name) for name in Weights._fields))


def require_density(parameters: McRBMParameters) -> None:
    """Refuse a model whose ``exp(-F)`` need not have a finite integral."""
    if parameters.precision == 0:
        raise ValueError(
            "This model has no density: with precision=0, nothing holds v in when every covariance "
            "unit is off. Give it a precision above 0."
        )
    if (parameters.P > 0).any():
        raise ValueError(
            "This model has no density that phimap can vouch for: P has a positive entry, which "
            "lowers the energy as a response grows. Entries of P must be at most 0."
        )


def _frozen(name: str, values: ArrayLike) -> np.ndarray:
    array = np.array(values, dtype=float, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity. Every weight must be finite.")
    array.flags.writeable = False
    return array


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    matrix = _frozen(name, values)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be a matrix, but has shape {matrix.shape}.")
    return matrix


def _bias(name: str, values: ArrayLike, length: int) -> np.ndarray:
    bias = np.full(length, values) if np.ndim(values) == 0 else np.asarray(values)
    if bias.shape not in [(length,), (length, 1), (1, length)] and (length or bias.size):
        raise ValueError(
            f"{name} must hold {length} values, flat or as a column, but has shape {bias.shape}."
        )
    return _frozen(name, bias.reshape(length))
