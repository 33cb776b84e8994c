"""Recordings as an mcRBM takes them: one pass reads the rows, and a second scales each group."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.tables.encoding import Encoding
from phimap.tables.names import counted, listed
from phimap.workflows.recordings.annotations import Annotations, Annotator
from phimap.workflows.recordings.scaling import GroupScaling

_VALUES_AT_ONCE = 2**20


class Encoded(NamedTuple):
    """Every row of some recordings. The features may lie in a file, and a gap is NaN."""

    X: np.ndarray
    usable: np.ndarray  # the others are all gaps or flat, and get no state
    known: Annotations
    scaling: GroupScaling | None
    ends: np.ndarray | None = None  # by which each group was rescaled

    def pieces(self) -> Iterator[np.ndarray]:
        """Yield the usable rows' features, a block at a time."""
        for part in gen_batches(len(self.X), max(_VALUES_AT_ONCE // self.X.shape[1], 1)):
            if len(own := read(self.X, part)[self.usable[part]]):
                yield own

    def warn_of_unusable(self) -> None:
        """Count the rows that get no state."""
        if not self.usable.all():
            groups = np.unique(self.known.groups[~self.usable])
            names = [name for group in groups if (name := self.known.group_names[group])]
            warnings.warn(
                f"{counted(int((~self.usable).sum()), 'row')} of {len(self.usable):,} got no state"
                f", being flat, clipped or missing{f', in {listed(names)}' * bool(names)}.",
                stacklevel=2,
            )


@contextmanager
def encoded(
    chunks: Iterable[tuple[str, pd.DataFrame]],
    parse: Callable[[pd.DataFrame], np.ndarray],
    encoding: Encoding,
    annotator: Annotator,
    scaling: GroupScaling | None,
    on_disk: bool,
) -> Iterator[Encoded]:
    """Read chunks, each of which comes with its file's name."""
    names = [name for column in encoding.columns for name in column.features]

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for file, chunk in chunks:
            annotator.add(file, chunk)
            values = np.full((len(chunk), len(encoding.columns)), np.nan)
            own = chunk.filter(encoding.names)  # A blank row's category would pass for a new one.
            if (
                some := own.notna().any(axis=1).to_numpy() | (own.shape[1] < values.shape[1])
            ).any():
                values[some] = parse(chunk[some])
            X, is_flat = encoding.expand(values), np.zeros(len(chunk), bool)
            # A column with a feature that marks its gaps needs nothing more.
            gaps = np.isnan(values) & [not column.n_gaps for column in encoding.columns]
            X[gaps[:, encoding.owners]] = np.nan
            if scaling is not None:
                X, is_flat = scaling.logged(X, names)
            X[unusable := np.isnan(values).all(axis=1) | is_flat] = np.nan
            yield X, ~unusable

    with ExitStack() as stack:
        X, usable = stack.enter_context(stacked(blocks(), on_disk))
        found = Encoded(X, np.array(usable), annotator.finished(), scaling)
        if (
            scaling is not None
            and scaling.rescales
            and (scaling.typical is not None or usable.any())
        ):
            known = found.known
            own, ends = scaling.settled(scaling.ends(X, known, found.usable), known)
            parts = gen_batches(len(X), max(_VALUES_AT_ONCE // X.shape[1], 1))
            mapped = ((own.rescaled(read(X, part), ends[known.groups[part]]),) for part in parts)
            (rescaled,) = stack.enter_context(stacked(mapped, on_disk))
            found = Encoded(rescaled, found.usable, known, own, ends)
        yield found
