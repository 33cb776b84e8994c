"""The family of a table with a place: the rich kernel, and five terms in the distance."""

from dataclasses import replace
from typing import Any

import numpy as np

from phimap.compute.backend import Array, Backend
from phimap.compute.neighbours import Index
from phimap.features.parts.base import Part
from phimap.gp.input_map import InputMap
from phimap.gp.periods import spacing
from phimap.gp.places import Place
from phimap.gp.tuning.family import Block, Family, embedded_block
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.gp.tuning.rich import RichFamily
from phimap.kernels.placed import Placed, place_terms

_VARIANCE, _WIDTH, _WIDTH_OF_SCALES, _WIDTH_OF_SHAPES = 0.2, 1.5, 1.0, 0.25
# The rich kernel's typical variances are this share of the usual, if there is only the place.
_SHARE_IF_ALONE = 0.3
# Each term's typical length lies this far from the sites' spacing to their spread, in logarithms.
# So does its typical duration, from a step in time to their span.
_LENGTHS, _DURATIONS = np.array([0, 0.5, 1, 0.5, 1]), np.array([1.5, 0, 0, 1, 0.3])


class PlacedFamily(Family):
    """Each method is described in `Family`. A term's stretch is a full matrix, so it can turn."""

    def __init__(self, rich: RichFamily, place: Place, X: np.ndarray) -> None:
        self.rich, self.place, self.points = rich, place, place(X)
        self.plain, time = replace(rich.plain, place=place), place.columns.time
        self.k = k = 2 + place.columns.are_degrees
        sites = np.unique(self.points[:, :k], axis=0)
        some = sites[:: len(sites) // 2000 + 1]
        apart = np.linalg.norm(
            some - sites[Index(sites).nearest(some, min(4, len(sites)))[:, -1]], axis=1
        )
        lengths = (3 * np.clip(np.median(apart), 1e-4, 0.2)) ** (1 - _LENGTHS)
        own = rich.parameters["variances"]
        if X.shape[1] == 2:
            own = own._replace(
                **dict.fromkeys(("start", "centre"), own.centre + np.log(_SHARE_IF_ALONE))
            )
        self.parameters = rich.parameters | {
            "variances": own,
            "place variances": Parameter.variance(np.full(5, _VARIANCE), _WIDTH, rough=1),
            "place scales": Parameter.of(-np.log(lengths), _WIDTH_OF_SCALES),
            "place shapes": Parameter.of(np.zeros((5, k, k)), _WIDTH_OF_SHAPES, (-30, 30), 0.3),
        }
        if time is not None:
            durations = min(2 * spacing(self.points[:, k]), 1) ** (1 - _DURATIONS)
            self.parameters["place times"] = Parameter.of(-np.log(durations), _WIDTH, rate=1.5)

    def _stretch(self, x: Values) -> np.ndarray:
        """Give each term's map of the points: (5, k, k), with a time as one more dimension."""
        out, k = np.zeros((5, *self.place.axes.shape)), self.k
        out[:, :k, :k] = (np.eye(k) + x["place shapes"]) * np.exp(x["place scales"])[:, None, None]
        if "place times" in x:
            out[:, k, k] = np.exp(x["place times"])
        return out

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """The two kernels' matrices add up."""
        of_rich, stretch, k = self.rich.block(x, which, backend, dtype), self._stretch(x), self.k
        points = self.points[which] - self.points[which[-1]]
        terms = place_terms(np.exp(x["place variances"]), points.shape[1])
        K, by_terms = embedded_block(points @ np.hstack(list(stretch)), terms, backend, dtype)
        K += of_rich.K

        def pull_back(W: Array, by_lines: np.ndarray) -> Values:
            by_variances, by_rows = by_terms(W)
            by_stretch = np.array(np.hsplit(points.T @ by_rows, 5))
            by_logs = by_stretch * stretch
            return of_rich.pull_back(W, by_lines) | {
                "place variances": by_variances,
                "place scales": by_logs[:, :k, :k].sum(axis=(1, 2)),
                "place shapes": by_stretch[:, :k, :k] * np.exp(x["place scales"])[:, None, None],
                "place times": by_logs[:, -1, -1],
            }

        return Block(K, of_rich.features, pull_back)

    def _metric(self, x: Values) -> np.ndarray:
        """Give the map of the points under which distance adds up what each term falls by."""
        stretch = self._stretch(x)
        square = np.tensordot(np.exp(x["place variances"]), stretch @ stretch.mT, 1)
        return np.linalg.cholesky(square + 1e-9 * square.trace() * np.eye(len(square)))

    def coordinates(self, x: Values) -> np.ndarray:
        """They are those of predictions."""
        return np.hstack([self.rich.coordinates(x), self.points @ self._metric(x)])

    def inputs(self, x: Values) -> InputMap:
        """The place's columns follow the rich kernel's."""
        own = self.rich.inputs(x)
        place = replace(self.place, axes=self.place.axes @ self._metric(x))
        return replace(own, place=place, stretch=np.r_[own.stretch, np.ones(len(place.axes))])

    def kernel(self, x: Values, inputs: InputMap) -> Placed:
        """Each term first undoes the input map's metric."""
        assert inputs.place is not None
        stretch = np.linalg.solve(
            inputs.place.axes, self.place.axes @ np.hstack(list(self._stretch(x)))
        )
        return Placed(self.rich.kernel(x, inputs), np.exp(x["place variances"]), stretch)

    def lines(self, x: Values) -> list[tuple[Part, np.ndarray]]:
        """They are the rich kernel's."""
        return self.rich.lines(x)
