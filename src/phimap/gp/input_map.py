"""The frozen map from a user's columns to the space in which the kernel acts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import check_array

from phimap.data.frames import local_days
from phimap.gp.groups import Grouping
from phimap.gp.places import Place
from phimap.gp.ranks import Ranks
from phimap.kernels.base import Scaling, spread

NEGLIGIBLE = 2.0**-60


@dataclass(frozen=True)
class Warp:
    """Shortens the long tail of skewed columns by a logarithm, in models of format 3 or older."""

    columns: np.ndarray  # (c,)  which ones
    start: np.ndarray  # (c,)  the short end of the range
    length: np.ndarray  # (c,)  signed distance to the long end
    bend: np.ndarray  # (c,)
    scale: np.ndarray  # (c,)

    def __call__(self, u: np.ndarray) -> np.ndarray:
        """Give the warped columns."""
        along = (u[:, self.columns] - self.start) / self.length
        inside = np.clip(along, 0, 1)
        beyond = (along - inside) * self.bend / (1 + self.bend * inside)
        return (np.log1p(self.bend * inside) + beyond) / self.scale


@dataclass(frozen=True)
class Carried:
    """The columns of a user's transformer, standardised."""

    transformer: Any
    names: np.ndarray | None  # of X's columns, if it came as a frame
    scaling: Scaling | None = None

    @classmethod
    def fitted(cls, transformer: Any, names: Any, X: np.ndarray, Y: np.ndarray) -> "Carried":
        """Fit a copy of the transformer."""
        own = cls(clone(transformer), names)
        own.transformer.fit(own._as_given(X), Y[:, 0] if Y.shape[1] == 1 else Y)
        values = own(X)
        return replace(own, scaling=Scaling(values.mean(axis=0), spread(values)))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give the transformer's columns."""
        values = self.transformer.transform(self._as_given(X))
        values = values.toarray() if issparse(values) else values
        values = check_array(values, dtype=np.float64, input_name="the output of trend")
        return values if self.scaling is None else self.scaling(values)

    def _as_given(self, X: np.ndarray) -> Any:
        X = X.astype(np.float64)
        return X if self.names is None else pd.DataFrame(X, columns=self.names)


@dataclass(frozen=True)
class InputMap:
    """Centres and scales the columns, mixes in their ranks, appends directions, and stretches.

    At a scale that no distance notices, there follow the group's code and features, and then a
    transformer's columns for the parts of φ.
    """

    scaling: Scaling
    warp: Warp | None = None
    directions: np.ndarray | None = None  # (d, r)
    stretch: np.ndarray | float = 1.0  # (d + r,)
    carried: Carried | None = None
    time: int | None = None  # which column it is
    cycles: tuple[float, ...] = ()  # periods, each of which appends a cosine and a sine of time
    zone: str | None = None  # on whose clock the time is read, so that seasons follow it
    grouping: Grouping | None = None
    ranks: Ranks | None = None
    place: Place | None = None  # It appends its own columns.

    def __call__(self, X: np.ndarray, group: np.ndarray | None = None) -> np.ndarray:
        """Give the rows as the kernel sees them. Without `group`, they are one new group's."""
        u = self.scaling(self.flattened(X))
        if self.zone is not None and (j := self.time) is not None:
            days = X[:, j].astype(float)
            u[:, j] += (local_days(days, self.zone) - days) / self.scaling.scale[j]
        if self.warp is not None:
            u[:, self.warp.columns] = self.warp(u)
        if self.ranks is not None:
            u = self.ranks(u)
        if self.directions is not None:
            u = np.hstack([u, np.vecdot(u[:, None], self.directions.T)])
        if self.cycles:
            phases = u[:, self.time, None] * self.radians(np.array(self.cycles))
            u = np.hstack([u, np.cos(phases), np.sin(phases)])
        if self.place is not None:
            u = np.hstack([u, self.place(X)])
        u *= self.stretch
        if self.grouping is not None:
            codes = np.zeros(len(X)) if group is None else group
            u = np.hstack([u, NEGLIGIBLE * np.column_stack([codes, self.grouping(X)])])
        return u if self.carried is None else np.hstack([u, NEGLIGIBLE * self.carried(X)])

    def flattened(self, X: np.ndarray) -> np.ndarray:
        """Give rows whose columns do not depend on a convention of longitudes."""
        return X if self.place is None else self.place.flattened(X)

    def radians(self, periods: np.ndarray) -> np.ndarray:
        """Give the frequencies of some periods, for a unit of standardised time."""
        return 2 * np.pi * self.scaling.scale[self.time] / periods

    @property
    def n_combined(self) -> int:
        """The number of combinations of columns that are appended."""
        return 0 if self.directions is None else len(self.directions.T)

    @property
    def n_carried(self) -> int:
        """The number of columns that come out for the groups and the parts alone."""
        scaling = self.carried and self.carried.scaling
        of_groups = 1 + self.grouping.size if self.grouping else 0
        return of_groups + (len(scaling.scale) if scaling else 0)

    @property
    def group_column(self) -> int:
        """Where the group's code comes out."""
        return self.width - self.n_carried

    @property
    def width(self) -> int:
        """The number of columns that come out."""
        appended = (
            self.n_combined + 2 * len(self.cycles) + (len(self.place.axes) if self.place else 0)
        )
        return len(self.scaling.scale) + appended + self.n_carried

    def length_scales(self) -> np.ndarray:
        """Give how far each column must move, in its own units, to move z by 1.

        A column that is mixed with its ranks is measured about its median.
        """
        d = len(self.scaling.scale)
        stretch = np.broadcast_to(self.stretch, self.width - self.n_carried)
        of_sums = stretch[d : d + self.n_combined]
        combined = np.empty((d, 0)) if self.directions is None else self.directions * of_sums
        rates = np.linalg.norm(np.c_[stretch[:d], combined], axis=1) / self.scaling.scale
        if self.place is not None:
            across, up, _, time = self.place.columns
            own = np.linalg.norm(self.place.axes, axis=1)
            for j, rate in zip((across, up, time), own[[0, 1, -1]], strict=True):
                rates[j or 0] = np.hypot(rates[j or 0], rate * (j is not None))
        return 1 / rates


def standardised(X: np.ndarray) -> InputMap:
    """Give the map to columns of unit deviation."""
    return InputMap(Scaling(np.median(X, axis=0), spread(X)))
