"""The family of ``kernel="auto"``: the rich kernel, and a line in each column."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from phimap.compute.backend import Array, Backend
from phimap.features.parts.base import Part
from phimap.features.parts.columns import Lines
from phimap.gp.input_map import InputMap, standardised
from phimap.gp.ranks import Ranks, robust_scaling
from phimap.gp.tuning.family import Block, Family, embedded_block
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.kernels.rich import Rich, through_warp

_N_KNOTS, _N_DIRECTIONS = 12, 6
# Typical values for the Matérn-5/2, RBF, rational quadratic and rough terms: each one's variance,
# and its inverse length scale along the columns as a whole and along each direction.
_VARIANCES = 0.05, 0.2, 0.02, 0.6
_ALONG_COLUMNS, _ALONG_DIRECTIONS = (1.5, 0.5, 3.0, 0.6), (0.7, 1.0, 0.3, 0.0)
_VARIANCE_OF_LINES = 0.3
# The width of the prior on each term's own scales, and how fast they move.
_WIDTHS, _RATES = np.c_[[0.4, 0.4, 0.9, 0.4]], np.c_[[1.5, 1.5, 1.5, 3.0]]
# The kernel falls by about these multiples of a squared distance, term by term.
_CURVATURES = 5 / 3, 1, 4, 1
_ROWS_FOR_DIRECTIONS = 4096


class RichFamily(Family):
    """Each method is described in `Family`. The parameters have the columns in a given order."""

    def __init__(
        self, X: np.ndarray, Y: np.ndarray, order: np.ndarray, *, has_lines: bool, bends: bool
    ) -> None:
        """Without `bends` the columns are only standardised, so that a trend in them is a line."""
        d, self.has_lines, self.order, self.back = X.shape[1], has_lines, order, np.argsort(order)
        self.plain = InputMap(robust_scaling(X)) if bends else standardised(X)
        u, levels = self.plain(X).take(order, axis=1), np.linspace(0, 1, _N_KNOTS)
        knots = np.quantile(u, levels, axis=0, method="nearest")
        self.ranks = Ranks.of(u, knots) if bends else None
        # Each column is `values + mix · gaps`, with a mix from 0 for its values to 1 for its ranks.
        apart: tuple[np.ndarray, np.ndarray] = self.ranks.apart(u) if self.ranks else (u, 0 * u)
        self.rows = np.stack(apart, axis=1)  # (n, 2, d)  One read gets a row's values and gaps.
        self.knots = self.ranks.apart(knots) if self.ranks else (knots, 0 * knots)
        self.centres = self.rows.mean(axis=0)

        r = min(max(d - 1, 1), _N_DIRECTIONS)  # With the columns, d - 1 can stretch in any way.
        self.typical = np.repeat([_ALONG_COLUMNS, _ALONG_DIRECTIONS], [d, r], axis=0).T
        # A Euclidean distance grows as the root of d, and the Manhattan distance as d itself.
        self.typical /= np.array([[d**0.5]] * 3 + [[d]])
        directions = Parameter.of(np.zeros((d, r)), 0.3, (-1e3, 1e3), rate=0.9)
        # An inverse length scale is a typical one times three factors: its term's, its column's,
        # and its own. So a useless column is dropped by all the terms together.
        self.parameters = {
            "variances": Parameter.variance(_VARIANCES, 1.5, rough=[1, 0, 1, 1]),
            "terms": Parameter.of(np.zeros(4), [0.5, 0.5, 1, 0.5], rate=0.1),
            "columns": Parameter.of(np.zeros(d), 0.5, rate=0.3),
            "stretch": Parameter.of(0 * self.typical, _WIDTHS, rate=_RATES),
            "directions": directions._replace(start=_first_directions(apart[0], Y)[:, :r]),
            "mix": Parameter.of(np.zeros(d), 1.0, (-30, 30), rough=2),
            "warp": Parameter.of(np.zeros((d, _N_KNOTS - 1)), 0.25, rate=0.15),
            "all lines": Parameter.variance(_VARIANCE_OF_LINES / d, 1.5),
            "lines": Parameter.of(np.zeros(d), 0.4),
        }

    def _stretch(self, x: Values) -> np.ndarray:
        """Give each term's inverse length scales: (4, d + r)."""
        logs = x["stretch"] + x["terms"][:, None]
        logs[:, : len(x["columns"])] += x["columns"]
        return self.typical * np.exp(logs)

    def _kernel(self, x: Values, mix: np.ndarray) -> Rich:
        """Give the kernel on the columns under some mix."""
        stretch, knots = self._stretch(x), (self.knots[0] + mix * self.knots[1]).T.copy()
        slopes = np.repeat(stretch[3, : len(mix), None], _N_KNOTS + 1, axis=1)
        slopes[:, 1:-1] *= np.exp(x["warp"])
        return Rich(np.exp(x["variances"]), x["directions"], stretch[:3], knots, slopes)

    def _deviations(self, x: Values) -> np.ndarray:
        return np.exp(x["all lines"] / 2 + x["columns"] + x["lines"]) * self.has_lines

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """The chain rule runs from the embedded rows to the scales, and on to the mix."""
        mix, deviations = expit(x["mix"]), self._deviations(x)
        values, gaps = self.rows.take(which, axis=0).swapaxes(0, 1)
        kernel, v, d = self._kernel(x, mix), values + mix * gaps, len(mix)
        K, by_terms = embedded_block(kernel.embed(v), kernel.terms, backend, dtype)
        centred = v - (self.centres[0] + mix * self.centres[1])

        def pull_back(W: Array, by_lines: np.ndarray) -> Values:
            by_variances, by_rows = by_terms(W)
            smooth, rough = by_rows[:, :-d].reshape(len(v), 3, -1), by_rows[:, -d:].astype(float)
            by_v, by_knots, by_slopes = through_warp(v, kernel.knots, kernel.slopes, rough)
            by_lines, by_slopes = by_lines * deviations, by_slopes * kernel.slopes
            by_wide = np.einsum("itc,tc->ic", smooth, kernel.stretch)
            by_v += by_wide[:, :d] + by_wide[:, d:] @ kernel.directions.T + by_lines
            by_mix = np.einsum("ij,ij->j", by_v, gaps)
            by_mix += np.vecdot(by_knots, self.knots[1].T) - by_lines.sum(axis=0) * self.centres[1]
            wide, by_stretch = np.hstack([centred, centred @ kernel.directions]), 0 * self.typical
            by_stretch[:3] = np.einsum("itc,ic->tc", smooth, wide) * kernel.stretch
            by_stretch[3, :d] = by_slopes.sum(axis=1)
            lines = np.einsum("ij,ij->j", by_lines, centred)
            return {
                "variances": by_variances,
                "terms": by_stretch.sum(axis=1),
                "columns": by_stretch[:, :d].sum(axis=0) + lines,
                "stretch": by_stretch,
                "directions": centred.T @ by_wide[:, d:],
                "mix": by_mix * mix * (1 - mix),
                "warp": by_slopes[:, 1:-1],
                "all lines": lines.sum() / 2,
                "lines": lines,
            }

        return Block(K, centred * deviations, pull_back)

    def _metric(self, x: Values) -> np.ndarray:
        """Give the stretch under which distance adds up what each term falls by."""
        own = self._stretch(x)
        own[3] *= len(x["mix"]) ** 0.5
        return np.sqrt(np.exp(x["variances"]) * _CURVATURES @ own**2)

    def coordinates(self, x: Values) -> np.ndarray:
        """They are those of predictions."""
        v = self.rows[:, 0] + expit(x["mix"]) * self.rows[:, 1]
        return np.hstack([v, v @ x["directions"]]) * self._metric(x)

    def inputs(self, x: Values) -> InputMap:
        """The directions follow the columns, so that they count in the search for neighbours."""
        ranks = self.ranks and self.ranks.mixed(expit(x["mix"])).of_columns(self.back)
        stretch, directions = self._metric(x), x["directions"][self.back]
        stretch[: len(self.back)] = stretch[self.back]
        return replace(self.plain, ranks=ranks, directions=directions, stretch=stretch)

    def kernel(self, x: Values, inputs: InputMap) -> Rich:
        """The mix is the input map's, so draws of the settings share it."""
        mix = np.zeros(len(x["mix"])) if inputs.ranks is None else inputs.ranks.mix[self.order]
        kernel = self._kernel(x, mix).of_columns(self.back)
        return kernel.stretched(np.asarray(inputs.stretch)[: len(mix)])

    def lines(self, x: Values) -> list[tuple[Part, np.ndarray]]:
        """Each column's line has its own deviation."""
        center = (self.centres[0] + expit(x["mix"]) * self.centres[1])[self.back]
        part = Lines("linear", True, np.arange(len(center)), center, np.ones(len(center)))
        return [(part, self._deviations(x)[self.back])] if self.has_lines else []


def _first_directions(u: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Start from a ridge regression's coefficients and the columns' principal axes."""
    some, d = slice(None, None, -(-len(u) // _ROWS_FOR_DIRECTIONS)), u.shape[1]
    u, y = u[some] - u[some].mean(axis=0), Y[some, 0] - Y[some, 0].mean()
    ridge, out = lsqr(u, y, damp=d**0.5, iter_lim=100)[0], np.zeros((d, _N_DIRECTIONS))
    out[:, 0] = ridge / max((u @ ridge).std(), 1e-6) * d**0.5 / 4
    axes = randomized_svd(u, min(_N_DIRECTIONS - 1, *u.shape), random_state=0)[2]
    out[:, 1 : 1 + len(axes)] = axes.T / 10
    return out
