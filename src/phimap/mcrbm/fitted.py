"""What a trained mcRBM answers: codes, densities, samples and missing values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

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
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.sampling import annealing
from phimap.mcrbm.sampling.annealing import LogPartition
from phimap.mcrbm.sampling.fastest import dynamics_of
from phimap.mcrbm.sampling.flats import log_volumes_lost, nearest_rows
from phimap.mcrbm.sampling.gaps import Gaps
from phimap.mcrbm.sampling.jumps import Mixture
from phimap.mcrbm.training.epochs import State
from phimap.mcrbm.training.rows import CHECKS, by_blocks

_THREADED_SIZE = 1500  # with fewer weights, sampling threads mostly wait for the GIL
_N_COVERED = 1024  # samples, to which a mixture is fitted if training left none
_MIXTURES = WeakKeyDictionary[McRBMParameters, Mixture]()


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
        """Give each unit's probability of being on: the covariance units, then the mean units.

        For a row with NaN, that is given the values which are there.
        """
        return self._infer(self._checked(X), energy.probabilities)

    @rowwise
    def free_energy(self, X: ArrayLike) -> np.ndarray:
        """Give the free energy of each preprocessed row. It is high for an unusual row.

        That includes a row which breaks a constant column, or a linear relation between columns.
        Gaps are integrated out, and a row of nothing but gaps gets NaN.
        """
        return self._free_energy(self._checked(X))

    @rowwise
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Give the log density of each row's known values, in the units of X; NaN if it has none.

        Where whitening dropped directions, it is a density on the kept subspace. The first call
        runs `log_partition`; to rank complete rows, `free_energy` needs no such run.
        """
        table = self._checked(X)
        steps = self._preprocessing.decided_by(table)
        constant = steps.log_jacobian(table) - self.log_partition().estimate
        if (gappy := np.isnan(table).any(axis=1)).any():
            constant[gappy] += log_volumes_lost(table[gappy], steps)
        return (constant - self._free_energy(table)).astype(table.dtype)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Give the mean log density of the rows that have a value."""
        return float(np.nanmean(self.score_samples(X), dtype=float))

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
        v = self._draw(n_samples, n_moves, self._generator(random_state))
        return self._preprocessing.within_bounds(self._preprocessing.invert(v))

    def impute(self, X: ArrayLike, *, random_state: Any = None, mean: bool = False) -> np.ndarray:
        """Give a copy of X with each NaN filled from the model, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        random_state : int, Generator or RandomState, optional
            By default the estimator's. Draws with several seeds show how sure the model is.
        mean : bool, default=False
            Give the best guess, which is the mean of all draws, in place of one draw.
        """
        table = self._checked(X, copy=True)
        require_density(self.parameters_)
        if len(gappy := np.flatnonzero(np.isnan(table).any(axis=1))):
            gaps, rows = self._gaps(table), table[gappy]

            def as_rows(v: np.ndarray) -> np.ndarray:
                return gaps.steps.within_bounds(gaps.steps.invert(v))

            seed = int(self._generator(random_state).integers(2**53))
            filled = gaps.mean(rows, as_rows) if mean else as_rows(gaps.draw(rows, seed))
            table[gappy] = np.where(np.isnan(rows), filled, rows)
        return checked_result(table)

    def _checked(self, X: ArrayLike, **options: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate(self, X, **CHECKS, reset=False, **options)

    def _generator(self, random_state: Any) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state)

    def _gaps(self, X: np.ndarray) -> Gaps:
        require_density(self.parameters_)
        mixture = (self._state and self._state.mixture) or _MIXTURES.get(self.parameters_)
        if mixture is None:
            rng = np.random.default_rng([self._seed, 0, 4])
            mixture = Mixture.covering(self._draw(_N_COVERED, 30, rng), rng)
            _MIXTURES[self.parameters_] = mixture
        steps = self._preprocessing.decided_by(X)
        return Gaps(weights_of(self.parameters_), steps, mixture, Engine.of(self))

    def _free_energy(self, X: np.ndarray) -> np.ndarray:
        out = self._infer(X, energy.free_energy, Gaps.free_energy)
        steps, gaps = self._preprocessing.decided_by(X), np.isnan(X)
        for block in (
            gen_batches(len(X), 2**17 // X.shape[1] + 1) if steps.slack is not None else ()
        ):
            out[block] += steps.stray_energy(nearest_rows(X[block], steps))
        out[gaps.all(axis=1)] = np.nan
        return out

    def _infer(
        self,
        X: np.ndarray,
        formula: Callable[[Weights, Array], Array],
        with_gaps: Callable[[Gaps, np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Evaluate a formula in threads. By default a row with gaps gets its mean."""
        engine, steps = Engine.of(self), self._preprocessing.decided_by(X)
        backend, plain = engine.backend, weights_of(self.parameters_)
        w = plain.converted(lambda a: backend.asarray(a.astype(X.dtype)))

        def evaluate(v: np.ndarray) -> np.ndarray:
            return backend.to_numpy(formula(w, backend.asarray(v)))

        out = by_blocks(X, steps, evaluate, X.dtype, len(w.P) + self._n_features_out, engine)
        if (gappy := np.isnan(X).any(axis=1)).any():
            answer = with_gaps or partial(Gaps.mean, formula=partial(formula, plain))
            out[gappy] = checked_result(answer(self._gaps(X), X[gappy]))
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

    def _draw(self, n_rows: int, n_moves: int, rng: np.random.Generator) -> np.ndarray:
        """Give visible values drawn from the model."""
        path, chains, engine = self._annealing_path(rng)
        if chains is None:
            chains, _ = annealing.anneal(path, min(max(n_rows, 128), 4096), rng, engine)
        starts = chains[np.resize(rng.permutation(len(chains)), n_rows)]
        mixture = None if self._state is None else self._state.mixture
        v = annealing.settle(path, starts, n_moves, rng, engine, mixture)
        return engine.backend.to_numpy(v).astype(float)


def standardised_weights(rbm: FittedMcRBM, weights: np.ndarray) -> np.ndarray:
    """Turn weights on the visible values into weights on the standardised columns."""
    steps = rbm._preprocessing
    return steps.forward * np.linalg.norm(steps.backward, axis=0)[:, None] @ weights
