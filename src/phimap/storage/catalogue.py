"""Everything that a model file may hold. The tags and the names of the parts are the file format.

A change to either needs a new `phimap.archive.container.VERSION`, and a migration of older trees.
In shapes, W is the width of the kernel's space, M the number of features and T that of targets.
"""

from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import kernels
from sklearn.pipeline import Pipeline

from phimap.archive.values import Kind
from phimap.compute.engine import Engine
from phimap.compute.neighbours import Index
from phimap.data.columns import Category, Quantity
from phimap.data.encoder import TableEncoder
from phimap.data.options import Notation
from phimap.features.eigen import EigenBasis, EigenFeatures
from phimap.features.nystroem import LandmarkBasis, NystroemFeatures
from phimap.features.patches import PatchFeatures
from phimap.features.taylor import TaylorBasis, TaylorFeatures
from phimap.gp.calibration import Calibration
from phimap.gp.candidates import Candidate
from phimap.gp.classifier import GPClassifier
from phimap.gp.exact import ExactPosterior
from phimap.gp.input_map import InputMap, Warp
from phimap.gp.kept import Kept
from phimap.gp.link import Link
from phimap.gp.local import LocalPosterior
from phimap.gp.model import Mark, Model
from phimap.gp.posterior import Evidence, LinearPosterior, Observed, Weights
from phimap.gp.regressor import GPRegressor
from phimap.gp.settings import Settings
from phimap.kernels.base import Scaling
from phimap.kernels.objects import ObjectKernel
from phimap.kernels.stationary import Stationary
from phimap.mcrbm.annealing import LogPartition
from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.parameters import McRBMParameters
from phimap.mcrbm.preprocessing import Preprocessing
from phimap.mcrbm.states import LatentStates
from phimap.mcrbm.training import State
from phimap.storage.kinds import (
    GENERATOR,
    RANDOM_STATE,
    by_arguments,
    estimator,
    record,
    whole,
)
from phimap.workflows.recording import Checkpoint, RecordingModel
from phimap.workflows.recording_summary import StateSummary, Timeline
from phimap.workflows.scores import Scores
from phimap.workflows.table_model import HeldOut, TableModel

_ESTIMATORS = (
    *(EigenFeatures, NystroemFeatures, TaylorFeatures, PatchFeatures),
    *(GPRegressor, GPClassifier, McRBM, LatentStates, TableEncoder),
)
_KERNELS = (
    *("ConstantKernel", "DotProduct", "ExpSineSquared", "Exponentiation", "Matern", "Product"),
    *("RBF", "RationalQuadratic", "Sum", "WhiteKernel"),
)

KINDS: dict[str, Kind] = {
    **{cls.__name__: estimator(cls) for cls in _ESTIMATORS},
    **{f"sklearn.{name}": by_arguments(getattr(kernels, name)) for name in _KERNELS},
    "sklearn.PairwiseKernel": by_arguments(kernels.PairwiseKernel),
    "sklearn.Pipeline": by_arguments(Pipeline),
    "sklearn.FrozenEstimator": record(FrozenEstimator, "estimator"),
    "generator": GENERATOR,
    "random_state": RANDOM_STATE,
    "scaling": record(Scaling, center="D", scale="D"),
    "stationary": record(Stationary, "name", weights="k", stretch="kW"),
    "object_kernel": record(ObjectKernel, "kernel", "variance", scale="W"),
    "landmark_basis": record(LandmarkBasis, "kernel", landmarks="MW", lower="MM"),
    "eigen_basis": record(EigenBasis, "kernel", rows="nW", projection="nM"),
    "taylor_basis": record(TaylorBasis, "kernel", center="W", powers="MW", log_norms="M"),
    "warp": record(Warp, "columns", start="c", length="c", bend="c", scale="c"),
    "input_map": record(InputMap, "scaling", "warp", "directions", "stretch"),
    "candidate": record(Candidate, "inputs", "kernel", "ties", "unit", theta="p", bounds="pb"),
    "settings": record(Settings, "inputs", "kernel", "noise", "candidate", mean="T", amplitude="T"),
    "observed": record(Observed, z="nW", Y="nT", noise="n"),
    "index": record(Index, "members", rows="nW"),
    "kept": record(Kept, "parts", "indexes"),
    "evidence": record(Evidence, "deviance", precision="MM", shift="MT"),
    # Factorisations are large, and quick to repeat.
    "weights": record(Weights, "evidence", build=Weights.of),
    "exact_posterior": record(
        ExactPosterior,
        "kernel",
        "rows",
        build=lambda **of: ExactPosterior.fit(**of, engine=Engine()),
    ),
    "linear_posterior": record(LinearPosterior, "basis", "weights", "add_residual"),
    "local_posterior": record(LocalPosterior, "basis", "weights", "rows", "n_neighbors"),
    "model": record(
        Model, "settings", "basis", "correction", "n_neighbors", "posterior", "log_offset"
    ),
    "mark": record(Mark, "n_rows", "evidence", "log_offset"),
    "calibration": record(
        Calibration, "noise", "typical", "least", "reach", parameters="Tp", scores="nT"
    ),
    "link": record(Link, "noise", "typical", "reach", coefficients="p"),
    "McRBMParameters": record(
        McRBMParameters, "C", "P", "W", "b_c", "b_m", "b_v", "precision", "normalize"
    ),
    "preprocessing": record(
        Preprocessing, "logged", "center", "forward", "backward", "slack", "undecided"
    ),
    "training_state": record(
        State, "vector", "memory", "chains", "step_size", "rejection", "epoch", "n_updates"
    ),
    "log_partition": record(LogPartition, "estimate", "error", "reverse"),
    "notation": whole(Notation),
    "quantity": whole(Quantity),
    "category": whole(Category),
    "scores": whole(Scores),
    "held_out": whole(HeldOut),
    "table_model": whole(TableModel),
    "timeline": whole(Timeline),
    "state_summary": whole(StateSummary),
    "recording_model": whole(RecordingModel),
    "checkpoint": whole(Checkpoint),
}
