"""What ``phimap transform`` writes of new recordings: codes, states, labels or rows to score."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import pairwise
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from sklearn.cluster import KMeans

from phimap.data.sources import read
from phimap.data.spill import stacked
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import posteriors_of
from phimap.mcrbm.states.sequences import Succession
from phimap.workflows.recordings.encoded import Encoded
from phimap.workflows.recordings.model import RecordingModel

MOST_TO_SCORE = 2000
_ROWS_TO_CLUSTER = 30_000


def states_of(model: RecordingModel, rows: Encoded, sizes: Iterable[int]) -> Iterator[pd.DataFrame]:
    """Yield the states and any labels of so many rows at a time. They are blank for unusable ones.

    Markov states depend on the later rows too, so their probabilities wait in temporary files.
    """
    states, known = model.latent_states, rows.known.only(rows.usable)
    classes, n_done = getattr(states, "classes_", None), 0
    with ExitStack() as stack:
        (codes,) = stack.enter_context(_usable_codes(model, rows))

        def spilled(width: int, of_labels: bool) -> np.ndarray:
            assert not isinstance(states, LatentStates)
            file = stack.enter_context(TemporaryFile())
            found = np.memmap(file, np.float32, "w+", shape=(len(codes), width))
            for at, own in posteriors_of(
                states, codes, known.groups, known.time, of_labels=of_labels
            ):
                found[at] = own
                read(found, slice(0))  # lets go of the written pages
            return found

        if not isinstance(states, LatentStates):
            by_state = spilled(states.n_states_, False)
            by_label = by_state if classes is None else spilled(len(classes), True)
        for start, stop in pairwise(np.cumsum([0, *sizes])):
            index = np.flatnonzero(rows.usable[start:stop])
            part = slice(n_done, n_done := n_done + len(index))
            if isinstance(states, LatentStates):
                numbers = states.predict(read(codes, part)) if len(index) else index
                frame = pd.DataFrame(index=index)
            else:
                numbers = (own := read(by_state, part)).argmax(axis=1)
                frame = pd.DataFrame(own, index).add_prefix("probability_")
            frame.insert(0, "state", pd.array(numbers, "Int64"))
            if classes is not None:
                if isinstance(states, LatentStates):
                    # One made-up row, shared among the labels, keeps a rare state from being sure.
                    counts = states.table_ + (1 + (classes == states.state_labels_[:, None])) / (
                        len(classes) + 1
                    )
                    own = (counts / counts.sum(axis=1, keepdims=True))[numbers]
                else:
                    own = read(by_label, part)
                frame["label"] = pd.array(classes[own.argmax(axis=1)], "string")
                frame["label_probability"] = own.max(axis=1)
            yield frame.reindex(range(stop - start))


def worth_scoring(model: RecordingModel, rows: Encoded, n: int) -> np.ndarray:
    """Give the numbers of n rows that stand for all: each is nearest to the centre of a cluster.

    The codes are averaged with their neighbours', so a row in the midst of a bout is preferred.
    The choice does not go by the states, so it serves a model with other states as well.
    """
    if n > (most := min(MOST_TO_SCORE, int(rows.usable.sum()))):
        raise ValueError(f"--to-score {n:,} is past the limit of {most:,} here. Ask for fewer.")
    known = rows.known.only(rows.usable)
    with _usable_codes(model, rows) as (codes,):
        order = Succession.of(len(codes), known.groups, known.time)
        some = order.stretches(_ROWS_TO_CLUSTER, np.random.default_rng(0)).rows
        points = uniform_filter1d(read(codes, some), 3, axis=0)
    chosen: list[int] = []
    for distances in KMeans(n, n_init=1, random_state=0).fit_transform(points).T:
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return np.flatnonzero(rows.usable)[np.sort(some[chosen])]


def _usable_codes(model: RecordingModel, rows: Encoded) -> AbstractContextManager:
    if not rows.usable.any():
        raise ValueError(
            "Every row is flat, clipped or missing, so none has a state. Check the file."
        )
    return stacked(((model.rbm.transform(X).astype(np.float32),) for X in rows.pieces()), True)
