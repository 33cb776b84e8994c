"""What to measure next: the rows of a list, or of a space, that are worth most, each in turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from phimap.gp.decisions.improvement import Acquisition
from phimap.gp.decisions.space import Space

N_CENTRES = 4
_SPREAD, _NEARBY = 512, 256  # rows drawn all over the space, and about the best ones
_STARTS, _EVALUATIONS = 8, 30
_STEP = 1e-6  # of the differences that give the gradient, as a share of the bounds
_APART = 0.01  # the share of some column's range by which the rows of a batch differ


@dataclass(frozen=True)
class Search:
    """A score, with the way from rows to its models' columns."""

    acquisition: Acquisition
    is_known: Callable[[np.ndarray], np.ndarray]  # marks the rows that were run already
    features: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Score some rows."""
        return self.acquisition(self.features(rows))

    def given(self, rows: np.ndarray) -> "Search":
        """Count some rows as explored."""
        if not len(rows):
            return self
        return replace(self, acquisition=self.acquisition.given(self.features(rows)))

    def among(self, options: np.ndarray, n: int) -> list[int]:
        """Choose n of some different rows. Known ones come only for want of others."""
        chosen: list[int] = []
        search, left, is_known = self, np.arange(len(options)), self.is_known(options)
        for _ in range(n):
            search = search.given(options[chosen[-1:]])
            chosen.append(left[np.lexsort([-search(options[left]), is_known[left]])[0]])
            left = left[left != chosen[-1]]
        return chosen

    def within(
        self, space: Space, centres: np.ndarray, taken: np.ndarray, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Choose n rows apart from those `taken`, each by refining the best of many draws."""
        search = self
        for k in range(n):
            search = search.given(taken[-1:]) if k else search
            drawn = space.draw(_SPREAD, rng), space.near(centres, _NEARBY, rng)
            starts = np.vstack([search._best(rows, _STARTS // 2) for rows in drawn])
            if len(space.smooth) < (space.high > space.low).sum():
                closer = np.vstack([starts, space.near(starts, _SPREAD, rng)])
                starts = search._best(np.unique(closer, axis=0), _STARTS)
            found = np.vstack([search._climbed(space, starts), starts])
            # The other draws are the last resort, where the best ones are all taken.
            for options in found, np.vstack([found, *drawn]):
                gaps = np.abs(space.units(options)[:, None] - space.units(taken))
                gap = np.where(space.is_category, gaps > 0, gaps).max(axis=2).min(axis=1, initial=1)
                is_old = self.is_known(options) | (gap == 0)
                best = np.lexsort([-search(options), -np.minimum(gap, _APART), is_old])[0]
                if gap[best] >= _APART and not is_old[best]:
                    break
            taken = np.vstack([taken, options[best]])
        return taken[-n:]

    def _best(self, rows: np.ndarray, n: int) -> np.ndarray:
        return rows[np.argsort(-self(rows))[:n]] if len(rows) else rows

    def _climbed(self, space: Space, starts: np.ndarray) -> np.ndarray:
        """Move the starts uphill along the smooth columns."""
        if not len(free := space.smooth):
            return starts
        units, unrounded = space.units(starts), replace(space, is_rounded=False)

        def moved(points: np.ndarray) -> np.ndarray:
            each = np.repeat(units, len(points) // len(units), axis=0)
            each[:, free] = points
            return each

        best = _refined(lambda points: self(unrounded.rows(moved(points))), units[:, free])
        return (rows := space.rows(moved(best)))[space.holds(rows)]


def _refined(value: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> np.ndarray:
    """Climb from all starts in the unit cube at once, with one prediction for each step."""
    n, d = starts.shape
    stencil = np.vstack([np.zeros(d), np.eye(d)])
    best, highest = starts.copy(), np.full(n, -np.inf)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(n, d)
        steps = np.where(points < 0.5, _STEP, -_STEP)  # inward, so as to stay in the cube
        values = value((points[:, None] + stencil * steps[:, None]).reshape(-1, d)).reshape(
            n, d + 1
        )
        better = values[:, 0] > highest
        best[better], highest[better] = points[better], values[better, 0]
        # Far from the optimum the log acquisition is hugely negative. Compress it, or one bad start
        # would dominate the sum that all starts share.
        values = np.arcsinh(values - ceiling)
        return -values[:, 0].sum(), ((values[:, :1] - values[:, 1:]) / steps).ravel()

    ceiling, options = value(starts).max(), {"maxfun": _EVALUATIONS, "ftol": 1e-4}
    minimize(loss, starts.ravel(), jac=True, bounds=[(0, 1)] * starts.size, options=options)
    return best
