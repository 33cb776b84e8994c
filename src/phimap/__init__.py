"""Feature maps for linear models: fast Gaussian processes and the mean-covariance RBM.

The names below are the whole public interface. They load on first use, so that importing the
package, and ``phimap --help``, are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from phimap.api import fit_table as fit_table
    from phimap.api import suggest_table as suggest_table
    from phimap.features.eigen import EigenFeatures as EigenFeatures
    from phimap.features.nystroem import NystroemFeatures as NystroemFeatures
    from phimap.features.patches import PatchFeatures as PatchFeatures
    from phimap.features.taylor import TaylorFeatures as TaylorFeatures
    from phimap.gp.classifier import GPClassifier as GPClassifier
    from phimap.gp.regressor import GPRegressor as GPRegressor
    from phimap.mcrbm.estimator import McRBM as McRBM
    from phimap.mcrbm.model.parameters import McRBMParameters as McRBMParameters
    from phimap.mcrbm.monitoring.monitor import Monitor as Monitor
    from phimap.mcrbm.states.latent import LatentStates as LatentStates
    from phimap.mcrbm.states.markov import MarkovStates as MarkovStates
    from phimap.storage import load as load
    from phimap.storage import save as save
    from phimap.tables.encoder import TableEncoder as TableEncoder

_HOMES = {
    "EigenFeatures": "features.eigen",
    "GPClassifier": "gp.classifier",
    "GPRegressor": "gp.regressor",
    "LatentStates": "mcrbm.states.latent",
    "MarkovStates": "mcrbm.states.markov",
    "McRBM": "mcrbm.estimator",
    "McRBMParameters": "mcrbm.model.parameters",
    "Monitor": "mcrbm.monitoring.monitor",
    "NystroemFeatures": "features.nystroem",
    "PatchFeatures": "features.patches",
    "TableEncoder": "tables.encoder",
    "TaylorFeatures": "features.taylor",
    "fit_table": "api",
    "suggest_table": "api",
    "load": "storage",
    "save": "storage",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phimap' has no attribute {name!r}")
    return getattr(import_module(f"phimap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
