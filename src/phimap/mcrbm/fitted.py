"""What a trained mcRBM answers: codes, densities, samples and missing values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from phimap.compute.arguments import check_count, generator
from phimap.compute.backend import Array
from phimap.compute.engine import Engine
from phimap.data.rowwise import rowwise
from phimap.data.validation import validate
from phimap.mcrbm.model import energy
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.parameters import (
    McRBMParameters,
    checked_result,
    require_density,
    weights_of,
)
from phimap.mcrbm.model.preprocessing import Preprocessing, warn_of_strays
from phimap.mcrbm.sampling import annealing, imputation
from phimap.mcrbm.sampling.annealing import LogPartition
from phimap.mcrbm.sampling.fastest import dynamics_of
from phimap.mcrbm.sampling.jumps import MOST_DIRECTIONS, Mixture
from phimap.mcrbm.training.epochs import State

FLOATS = [np.float64, np.float32]
_THREADED_SIZE = 1500  # with fewer weights, sampling threads mostly wait for the GIL
_N_STARTS = 1024  # model samples, from which each imputed row picks its start


class FittedMcRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The half of `McRBM` that leaves the weights as they are."""

    random_state: Any
    parameters_: McRBMParameters
    _preprocessing: Preprocessing
    _state: State | None  # None for imported weights
    _seed: int
    _log_partition: LogPartition | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "parameters_")

    @property
    def _n_features_out(self) -> int:
        return len(self.parameters_.b_c) + len(self.parameters_.b_m)

    @rowwise
    def preprocess(self, X: ArrayLike) -> np.ndarray:
        """Give the visible values, on which `parameters_` act: (rows, n_components_)."""
        return self._infer(self._checked(X), lambda w, v: v)

    @rowwise
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Give each unit's probability of being on: the covariance units, then the mean units."""
        return self._infer(self._checked(X), energy.probabilities)

    @rowwise
    def free_energy(self, X: ArrayLike) -> np.ndarray:
        """Give the free energy of each preprocessed row. It is high for an unusual row."""
        return self._infer(self._checked(X), energy.free_energy)

    @rowwise
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Give each row's log density, in the units of X.

        Where whitening dropped directions, it is a density on the kept subspace. The first call
        runs `log_partition`; to rank rows, `free_energy` needs no such run.
        """
        table = self._checked(X)
        constant = self._preprocessing.decided_by(table).log_jacobian(table)
        constant -= self.log_partition().estimate
        return (constant - self._infer(table, energy.free_energy)).astype(table.dtype)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Give the mean log density of the rows."""
        return float(self.score_samples(X).mean(dtype=float))

    def log_partition(self, *, n_steps: int | None = None, n_chains: int = 128) -> LogPartition:
        """Estimate ``log ∫ exp(-F(v)) dv`` by annealed importance sampling, in both directions.

        The result is seeded by the fit and kept, and `score_samples` uses the latest one.

        Parameters
        ----------
        n_steps : int, optional
            Run anew with this many temperatures. By default: the kept result if there is one, or
            ever longer runs until the two directions agree or a limit on the work is reached.
        n_chains : int, default=128
            Chains in each direction, when a run is made.

        Returns
        -------
        estimate : float
            It errs low, which flatters the density.
        error : float
            Its standard error.
        reverse : float
            From the reverse run, which errs high. If it is far above `estimate`, raise `n_steps`.
        """
        check_is_fitted(self)
        check_count("n_steps", n_steps, 1, [None])
        check_count("n_chains", n_chains, 2)
        if self._log_partition is None or n_steps is not None:
            rng = np.random.default_rng([self._seed, 0, 1])
            path, chains, engine = self._annealing_path(rng)
            self._log_partition = annealing.estimate(path, chains, n_steps, n_chains, rng, engine)
        return self._log_partition

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None, n_moves: int = 100
    ) -> np.ndarray:
        """Draw rows from the model, in the units of X.

        Each comes from its own HMC chain, started at one of the training chains or, for imported
        weights, by annealing. The chains also jump between modes, which so get their weights.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional
            By default the estimator's.
        n_moves : int, default=100
            HMC moves for each chain. More make rows with one start less alike.
        """
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        check_count("n_moves", n_moves)
        v, _ = self._draw(n_samples, n_moves, self._generator(random_state))
        return self._preprocessing.invert(v)

    def impute(self, X: ArrayLike, *, random_state: Any = None) -> np.ndarray:
        """Give a copy of X with each NaN drawn from the model, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        random_state : int, Generator or RandomState, optional
            By default the estimator's. Several draws show how sure the model is, and their mean
            is its best guess.
        """
        table = self._checked(X, ensure_all_finite="allow-nan", copy=True)
        require_density(self.parameters_)
        gappy = np.flatnonzero(np.isnan(table).any(axis=1))
        if not len(gappy):
            return table
        rng, engine, w = (
            self._generator(random_state),
            Engine.of(self),
            weights_of(self.parameters_),
        )
        samples, step = self._draw(_N_STARTS, 30, rng)
        mixture = Mixture.covering(samples, rng) if len(w.C) <= MOST_DIRECTIONS else None
        preprocessing = self._preprocessing.decided_by(table)
        # The blocks fix the draws, so their size must not depend on n_jobs or memory.
        size = int(np.clip(2**18 // preprocessing.forward.size, 1, 512))
        blocks = [gappy[block] for block in gen_batches(len(gappy), size)]

        def fill(task: tuple[np.ndarray, np.random.Generator]) -> None:
            rows, rng = task
            table[rows] = imputation.impute(
                table[rows], w, preprocessing, samples, mixture, step, rng, engine.backend
            )

        engine.each(fill, list(zip(blocks, rng.spawn(len(blocks)), strict=True)), "Imputing")
        return checked_result(table)

    def _checked(self, X: ArrayLike, **options: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate(self, X, dtype=FLOATS, reset=False, **options)

    def _generator(self, random_state: Any) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state)

    def _infer(self, X: np.ndarray, formula: Callable[[Weights, Array], Array]) -> np.ndarray:
        backend = Engine.of(self).backend
        w = weights_of(self.parameters_).converted(lambda a: backend.asarray(a.astype(X.dtype)))

        def evaluate(v: np.ndarray) -> np.ndarray:
            return backend.to_numpy(formula(w, backend.asarray(v)))

        width = len(w.P) + self._n_features_out
        return self._by_blocks(X, self._preprocessing.decided_by(X), evaluate, X.dtype, width)

    def _by_blocks(
        self,
        X: np.ndarray,
        preprocessing: Preprocessing,
        evaluate: Callable[[np.ndarray], np.ndarray],
        dtype: Any,
        width: int,
    ) -> np.ndarray:
        """Preprocess and evaluate rows in threads. `width` is the size of a row's temporaries."""
        engine = Engine.of(self)

        def work(block: slice) -> tuple[np.ndarray, int]:
            with np.errstate(over="ignore", invalid="ignore"):
                v, n_strays = preprocessing.apply_and_watch(X[block])
                return checked_result(evaluate(v.astype(dtype))), n_strays

        width += X.shape[1]
        blocks = engine.slices(len(X), 48 * width, most=max(256, 2**17 // width))
        out, total = None, 0
        for block, (values, n_strays) in zip(blocks, engine.map(work, blocks), strict=True):
            if out is None:
                out = np.empty((len(X), *values.shape[1:]), dtype)
            out[block], total = values, total + n_strays
        warn_of_strays(total, len(X))
        assert out is not None
        return out

    def _annealing_path(
        self, rng: np.random.Generator
    ) -> tuple[annealing.Path, Array | None, Engine]:
        require_density(self.parameters_)
        w, engine = weights_of(self.parameters_), Engine.of(self)
        layout, move = Layout.of(w), engine.backend.asarray
        if layout.size < _THREADED_SIZE:
            engine = replace(engine, n_threads=1)
        chains = None if self._state is None else move(self._state.chains.copy())
        path = annealing.pilot_run(dynamics_of(layout, move(layout.pack(w))), chains, rng)
        return path, chains, engine

    def _draw(
        self, n_rows: int, n_moves: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Give visible values drawn from the model, and a step size that suits them."""
        path, chains, engine = self._annealing_path(rng)
        if chains is None:
            chains, _ = annealing.anneal(path, min(max(n_rows, 128), 4096), rng, engine)
        starts = chains[np.resize(rng.permutation(len(chains)), n_rows)]
        mixture = None if self._state is None else self._state.mixture
        v = annealing.settle(path, starts, n_moves, rng, engine, mixture)
        return engine.backend.to_numpy(v).astype(float), float(path.step_sizes[-1])


def standardised_weights(rbm: FittedMcRBM, weights: np.ndarray) -> np.ndarray:
    """Turn weights on the visible values into weights on the standardised columns."""
    steps = rbm._preprocessing
    return steps.forward * np.linalg.norm(steps.backward, axis=0)[:, None] @ weights
