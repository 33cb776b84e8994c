"""The mean-covariance RBM as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import generator
from phimap.compute.backend import backend_of
from phimap.compute.engine import DEFAULT_MEMORY, Engine
from phimap.compute.threads import Map, worker_pool
from phimap.data.atomic import File
from phimap.mcrbm.fitted import FittedMcRBM
from phimap.mcrbm.legacy import files as legacy
from phimap.mcrbm.model.parameters import (
    McRBMParameters,
    checked_result,
    require_density,
    weights_of,
)
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.training import settings
from phimap.mcrbm.training.epochs import EpochLog, Schedule, State, Trainer
from phimap.mcrbm.training.rows import TrainingRows, checked
from phimap.mcrbm.training.update import Update


@dataclass(eq=False, repr=False)
class McRBM(FittedMcRBM):
    """A mean-covariance restricted Boltzmann machine: features, states and a density, unlabelled.

    Mean units describe where a row lies, and covariance units how its columns vary together.

    Parameters
    ----------
    n_factors, n_covariance_units, n_mean_units : int or "auto", default="auto"
        By default they grow with the kept directions, as far as there are rows for them.
    n_components : int or "auto", default="auto"
        The most directions that whitening keeps. By default it drops those whose deviation is
        below a thousandth of the largest.
    max_iter : int or "auto", default="auto"
        Epochs for each call of `fit`. By default the updates grow with the root of the rows.
    pooling : {"auto", "local", "full", "identity", "topographic"} or matrix, default="auto"
        The entries of P that are learned: 16 neighbouring factors for each unit, all of them, one,
        or 3×3 windows on a torus. A matrix (entries ≤ 0) is P's start, and its zeros stay zero.
        "auto" is "full" for the 2010 recipe, and otherwise "local".
    normalize : bool or "auto", default="auto"
        Whether the covariance units see each row scaled by its length. "auto" is true for the
        2010 recipe only.
    whiten : bool, default=True
        Whether to standardise and decorrelate the columns. If not, X should be of order 1.
    preprocessing : dict, optional
        The older codes' ``[EXP_DETAILS]`` flags, by their names. They act before whitening.
    recipe : {"auto", "natural", "adam", "2010"}, default="auto"
        Natural gradients or Adam, with a falling rate, a learned precision and chains that jump
        between modes; or Ranzato and Hinton's own recipe. "auto" is "natural" for up to 2,000
        weights, unless `learning_rate`, `l1_penalty` or `persistent` is set, and otherwise "adam".
    learning_rate : float or "auto", default="auto"
        The first rate, or the 2010 recipe's ``epsilon``. "auto" is 0.1, 0.02 and 0.01 in turn;
        Adam's is lower past 128 factors.
    batch_size : int, default=128
        The most rows in an update, and the number of chains; natural gradients take twice as many.
    l1_penalty : float, default=0
        Weighs the absolute entries of C, P and W against a batch's summed log likelihood.
    l1_start, pooling_start : int, default=0
        The number of epochs before the penalty applies, and before P is learned.
    sampler : {"hmc", "gibbs"}, default="hmc"
        Hamiltonian Monte Carlo, or block Gibbs sampling, which needs ``normalize=False``.
    persistent : bool, default=True
        Whether chains go on from update to update, or start at each batch (plain CD).
    n_leapfrog_steps : int or "auto", default="auto"
        "auto" is 20 for the 2010 recipe, and otherwise 6.
    target_rejection : float, default=0.1
        The share of HMC moves that the step size is tuned to lose.
    warm_start : bool, default=False
        Whether `fit` goes on from the present weights, chains and preprocessing.
    random_state : int, Generator or RandomState, optional
    device : {"cpu", "cuda"}, default="cpu"
    n_jobs : int, optional
        Threads; all cores by default.
    memory : int or str, default="auto"
        The budget for temporary arrays, such as "2GB"; "auto" is 512 MB.
    verbose : bool, default=False

    Attributes
    ----------
    parameters_ : McRBMParameters
        The weights, which act on ``preprocess(X)``.
    history_ : dict of ndarray
        For each epoch: the mean ``free_energy`` of the rows and ``chain_free_energy``, the share
        of moves accepted (``acceptance``), and the last ``step_size``.
    n_components_ : int
        The number of visible values.
    n_iter_ : int
        The epochs behind the weights.

    Examples
    --------
    >>> X = np.random.default_rng(0).laplace(size=(200, 3))
    >>> McRBM(n_covariance_units=4, n_mean_units=2, random_state=0).fit_transform(X).shape
    (200, 6)
    """

    history_: dict[str, np.ndarray] = field(init=False)
    _whitened: bool = field(init=False)
    # These are the epochs at which the last call began, and was to end.
    _schedule: tuple[int, int] = field(init=False)

    n_factors: int | str = "auto"
    _: KW_ONLY
    n_covariance_units: int | str = "auto"
    n_mean_units: int | str = "auto"
    n_components: int | str = "auto"
    max_iter: int | str = "auto"
    pooling: Any = "auto"
    normalize: bool | str = "auto"
    whiten: bool = True
    preprocessing: Mapping[str, Any] | None = None
    recipe: str = "auto"
    learning_rate: float | str = "auto"
    batch_size: int = 128
    l1_penalty: float = 0.0
    l1_start: int = 0
    pooling_start: int = 0
    sampler: str = "hmc"
    persistent: bool = True
    n_leapfrog_steps: int | str = "auto"
    target_rejection: float = 0.1
    warm_start: bool = False
    random_state: Any = None
    device: str = "cpu"
    n_jobs: int | None = None
    memory: int | str = DEFAULT_MEMORY
    verbose: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train for `max_iter` epochs. Ctrl-C stops early, and keeps the last whole epoch.

        A NaN is a gap, and the model learns from the values that are there.

        Raises
        ------
        FloatingPointError
            If training diverges.
        """
        return self._train(X, partial=False)

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train for one epoch on these rows.

        The first call settles the preprocessing and the "auto" sizes, so give it many rows.
        """
        return self._train(X, partial=True)

    def _train(self, X: ArrayLike, partial: bool) -> Self:
        with training(self, X, partial=partial) as run:
            try:
                for _ in run.epochs():
                    pass
            except KeyboardInterrupt:
                if not run.n_done:
                    raise
                first, end = run.commit()._schedule
                warnings.warn(
                    f"Training was interrupted; the model is as it stood after {run.n_done} of "
                    f"{end - first} epochs. Go on with warm_start=True.",
                    stacklevel=3,
                )
            return run.commit()

    def _draw_seed(self) -> int:
        return int(generator(self.random_state).integers(2**53))

    def _adopt(
        self,
        parameters: McRBMParameters,
        preprocessing: Preprocessing,
        seed: int,
        n_epochs: int,
        state: State | None = None,
    ) -> Self:
        self._preprocessing, self._seed, self._state = preprocessing, seed, state
        self._log_partition = None
        self.n_features_in_, self.n_components_ = preprocessing.forward.shape
        self.n_iter_, self.parameters_ = n_epochs, parameters
        return self

    @classmethod
    def from_parameters(cls, parameters: McRBMParameters, **arguments: Any) -> Self:
        """Give a fitted model with these weights, which act on X as it is.

        Parameters
        ----------
        parameters : McRBMParameters
        **arguments
            For the constructor: `random_state`, say, or the settings of further training.
        """
        if not isinstance(parameters, McRBMParameters):
            raise TypeError(f"parameters must be McRBMParameters, not {type(parameters).__name__}.")
        (F, N), (D, M) = parameters.P.shape, parameters.W.shape
        own = dict(n_factors=F, n_covariance_units=N, n_mean_units=M, whiten=False)
        rbm = cls(**own, normalize=parameters.normalize, **arguments)
        rbm.history_, rbm._whitened = dict(_NO_HISTORY), False
        return rbm._adopt(parameters, Preprocessing.identity(D), rbm._draw_seed(), 0)

    @classmethod
    def from_config(
        cls, path: File, *, preprocessing: File | Mapping[str, Any] | None = None, **arguments: Any
    ) -> Self:
        """Give an unfitted model with the 2010 recipe and the settings of an older code.

        Parameters
        ----------
        path : path
            Its ``input_configuration`` file.
        preprocessing : path or dict, optional
            Its ``exp_details`` file, or those flags. Without it X must be prepared already, and
            this warns; ``{}`` says that you know.
        **arguments
            For the constructor, in place of the file's: ``max_iter=50``, say.
        """
        stored = legacy.read_settings(path)
        stored["preprocessing"] = legacy.read_flags(preprocessing)
        return cls(**stored | arguments)

    @classmethod
    def from_mat(
        cls,
        path: File,
        *,
        preprocessing: File | Mapping[str, Any] | None = None,
        statistics: File | Mapping[str, Any] | None = None,
        logged: ArrayLike | None = None,
        **arguments: Any,
    ) -> Self:
        """Give a fitted model with the weights that an older code trained.

        Parameters
        ----------
        path : path
            A file such as ``ws_fac11_cov11_mean10.mat``, in either naming.
        preprocessing : path or dict, optional
            As for `from_config`.
        statistics : path or dict, optional
            The experiment's ``minmaxFileInit.npz``, which any scaling needs.
        logged : bool or array-like of bool, optional
            With ``logFlag``: the columns that had no negative value in training. Without it, each
            call decides by its own rows, as the older code does, and this warns.
        **arguments
            For the constructor.
        """
        parameters, n_epochs = legacy.read_weights(path)
        flags = legacy.read_flags(preprocessing)
        stored = legacy.stored_preprocessing(flags, statistics, logged, len(parameters.C))
        rbm = cls.from_parameters(parameters, **{"recipe": "2010"} | arguments, preprocessing=flags)
        return rbm._adopt(parameters, stored, rbm._seed, n_epochs)

    def to_mat(self, path: File) -> None:
        """Write the weights for the older codes, to a file, or into a folder under the usual name.

        They act on ``preprocess(X)``. A model that such a file cannot describe is refused.
        """
        check_is_fitted(self)
        legacy.write_weights(path, weights_of(self.parameters_), self._whitened, self.n_iter_)

    def legacy_probabilities(self, X: ArrayLike) -> np.ndarray:
        """Give the activations that the older inference script stores for these rows.

        That script scales each column by its length over all the rows, which is not the model that
        was trained, and makes a row's result depend on the others. Use it to reproduce old
        results, and `transform` for new ones.
        """
        v = self.preprocess(X)
        with np.errstate(over="ignore", invalid="ignore"):
            codes = legacy.script_probabilities(weights_of(self.parameters_), v.astype(float))
        return checked_result(codes.astype(v.dtype))


_NO_HISTORY = {name: np.empty(0) for name in EpochLog._fields}


class Run:
    """One call of training. The estimator stays as it was until `commit`."""

    def __init__(
        self,
        rbm: McRBM,
        trainer: Trainer,
        start: State,
        preprocessing: Preprocessing,
        parallel_map: Map,
    ) -> None:
        self._rbm, self._trainer, self._preprocessing = rbm, trainer, preprocessing
        self._start, self._state, self._map = start, start, parallel_map
        self._records: list[EpochLog] = []
        goes_on = rbm.__sklearn_is_fitted__()
        self._history = rbm.history_ if goes_on else _NO_HISTORY
        self._whitened = rbm._whitened if goes_on else bool(rbm.whiten)

    @property
    def n_done(self) -> int:
        """Give the number of whole epochs so far."""
        return self._state.epoch - self._start.epoch

    def epochs(self) -> Iterator[None]:
        """Train to the end, and pause after each epoch."""
        for state, record in self._trainer.epochs(self._state, Engine.of(self._rbm), self._map):
            self._records.append(record)
            self._state = state
            yield

    def commit(self) -> McRBM:
        """Make the estimator the model of the last whole epoch, and give it."""
        rbm, trainer = self._rbm, self._trainer
        state = self._state.moved(backend_of(self._state.vector).to_numpy)
        trainer.check(state)
        if trainer.schedule.anneals and state.epoch == trainer.schedule.end:
            state = replace(state, accumulators=trainer.update.recipe.at_rest(state.accumulators))
        columns = np.reshape(self._records[: self.n_done], (-1, len(self._history))).T
        pairs = zip(self._history.items(), columns, strict=True)
        rbm.history_ = {name: np.append(old, new) for (name, old), new in pairs}
        rbm._whitened, rbm._schedule = self._whitened, trainer.schedule[:2]
        parameters = McRBMParameters(*trainer.update.recipe.layout.unpack(state.vector))
        return rbm._adopt(parameters, self._preprocessing, trainer.seed, state.epoch, state)


@contextmanager
def training(
    rbm: McRBM, X: ArrayLike, *, partial: bool = False, resume: bool = False
) -> Iterator[Run]:
    """Set up what `fit` or `partial_fit` does, for a caller that acts between the epochs.

    With `resume`, a model that was committed part-way goes on with its schedule, and on the same
    rows ends as an unbroken run would.
    """
    settings.check(rbm)
    engine = Engine.of(rbm)
    go_on = (resume or partial or rbm.warm_start) and rbm.__sklearn_is_fitted__()
    if not go_on and rbm.__sklearn_is_fitted__():
        del rbm.parameters_  # a failed fit must not leave the last one's model
    with (
        checked(rbm, X, not go_on, engine) as (table, sample, has_gaps),
        worker_pool(engine.n_threads) as pool,
    ):
        steps = rbm._preprocessing if go_on else settings.preprocessing_for(rbm, sample)
        steps, seed = steps.decided_by(sample), rbm._seed if go_on else rbm._draw_seed()
        may_blur = rbm.whiten and rbm.recipe != "2010" and not partial
        source = TrainingRows(table, sample, steps, engine, seed, rbm.batch_size, may_blur)
        rows, n_rows = source.batches(weights_of(rbm.parameters_) if go_on else None, 0), len(table)
        if go_on:
            require_density(rbm.parameters_)
            w = weights_of(rbm.parameters_)
            recipe, state = settings.resume(rbm, w, rbm._state, rows.sample, seed)
        else:
            recipe, state = settings.begin(rbm, rows.sample, n_rows, seed)
        length = 1 if partial else settings.count_epochs(rbm, recipe, rows.n_rows)
        first, end = rbm._schedule if go_on and resume else (state.epoch, state.epoch + length)
        engine.log(f"McRBM: {recipe.layout}, {end - first} epochs")
        update = Update(recipe, settings.sampler_for(rbm, recipe))
        schedule = Schedule(first, end, anneals=not partial)
        trainer = Trainer(update, rows, schedule, seed, source.batches if has_gaps else None)
        yield Run(rbm, trainer, state, steps, pool)
