"""From X to batches of visible values: checked, preprocessed, with gaps drawn, and blurred."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from phimap.compute.engine import Engine
from phimap.data.sources import Chunk, Source, is_dask, is_mapped
from phimap.data.validation import check_columns, validate
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.parameters import checked_result
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.sampling.gaps import Gaps
from phimap.mcrbm.sampling.jumps import Mixture
from phimap.mcrbm.training.batches import Batches, sample_of
from phimap.mcrbm.training.smoothing import Smoothing

CHECKS: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
_N_MOVES = 2


def by_blocks(
    X: np.ndarray,
    steps: Preprocessing,
    evaluate: Callable[[np.ndarray], np.ndarray],
    dtype: Any,
    width: int,
    engine: Engine,
) -> np.ndarray:
    """Preprocess and evaluate rows in threads. `width` is the size of a row's temporaries.

    A gap counts as its column's centre here.
    """

    def work(block: slice) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            centred = steps.centred(X[block])
            centred[np.isnan(centred)] = 0
            return checked_result(evaluate((centred @ steps.forward).astype(dtype)))

    width += X.shape[1]
    blocks = engine.slices(len(X), 48 * width, most=max(256, 2**17 // width))
    out = np.empty(0)
    for block, values in zip(blocks, engine.map(work, blocks), strict=True):
        out = out if block.start else np.empty((len(X), *values.shape[1:]), dtype)
        out[block] = values
    return out


@contextmanager
def checked(rbm: Any, X: Any, reset: bool, engine: Engine) -> Iterator[tuple[Any, Any, bool]]:
    """Yield the rows, a sample of those that lie in a file, and whether any has a gap.

    Dask's rows are computed once, into a temporary file.
    """
    if not (is_dask(X) or is_mapped(X)):
        X = validate(rbm, X, **CHECKS, reset=reset)
        yield X, X, bool(np.isnan(X).any())
        return
    check_columns(rbm, X, reset=reset)
    source, has_gaps = Source(X, may_lack=True), False
    with NamedTemporaryFile() as file:
        for rows in source.map(_rows_of, engine, "Reading"):
            has_gaps |= bool(np.isnan(rows).any())
            file.write(rows.tobytes() if is_dask(X) else b"")
        file.flush()
        if is_dask(X):
            X = np.memmap(file, float, "r", shape=(source.n_rows, source.n_columns))
        yield X, sample_of(X), has_gaps


def _rows_of(chunk: Chunk, engine: Engine) -> np.ndarray:
    return chunk.X


@dataclass
class TrainingRows:
    """Gaps are drawn from the model as it stands, which makes training a stochastic EM."""

    table: np.ndarray
    sample: np.ndarray
    steps: Preprocessing
    engine: Engine
    seed: int
    batch_size: int
    may_blur: bool
    _smoothing: Smoothing | None = None
    _last: np.ndarray | None = None  # the sample's visible values, as they were last drawn

    def batches(self, w: Weights | None, epoch: int) -> Batches:
        """Draw the gaps under some weights, or under a standard normal before there are any."""
        move, rng = self.engine.backend.asarray, np.random.default_rng([self.seed, epoch, 3])
        D, is_first = len(self.steps.backward), self._last is None
        none = np.zeros((D, 0))
        normal = Weights(none, none[:0], none, none[0], none[0], np.zeros(D), 1.0, False)
        mixture = Mixture(np.ones(1), np.zeros((1, D)), np.eye(D)[None])
        if self._last is not None:
            mixture = Mixture.covering(self._last, rng)
        gaps = Gaps(w or normal, self.steps, mixture, self.engine)

        def visible(rows: np.ndarray) -> np.ndarray:
            v = by_blocks(rows, self.steps, lambda v: v, np.float32, 0, self.engine)
            if (gappy := np.isnan(rows).any(axis=1)).any():
                v[gappy] = gaps.draw(rows[gappy], int(rng.integers(2**53)), _N_MOVES * bool(w))
            return v

        self._last = sample = visible(self.sample)
        if len(sample) < len(self.table):
            return Batches.on_disk(self.table, sample, lambda rows: move(visible(rows)))
        if self.may_blur and is_first:
            self._smoothing = Smoothing.of(sample, rng)
        if self._smoothing:
            return Batches.smoothed(sample, self._smoothing, self.batch_size, move, rng)
        return Batches.in_memory(sample, move)
