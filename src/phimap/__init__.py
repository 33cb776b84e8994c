"""Feature maps for linear models: fast Gaussian processes and the mean-covariance RBM.

The names below are the whole public interface. They load on first use, so that importing the
package, and ``phimap --help``, are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phimap.features.eigen import EigenFeatures as EigenFeatures
    from phimap.features.nystroem import NystroemFeatures as NystroemFeatures
    from phimap.features.taylor import TaylorFeatures as TaylorFeatures
    from phimap.gp.regressor import GPRegressor as GPRegressor

_HOMES = {
    "EigenFeatures": "features.eigen",
    "GPRegressor": "gp.regressor",
    "NystroemFeatures": "features.nystroem",
    "TaylorFeatures": "features.taylor",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phimap' has no attribute {name!r}")
    return getattr(import_module(f"phimap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
