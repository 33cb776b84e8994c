"""Which columns are a place, and places as points among which distance is Euclidean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from phimap.tables.names import listed, match_column, quoted

_LONGITUDE, _LATITUDE = "longitude|long?|lng", "latitude|lat"
_NAMES = [  # across, and up
    tuple(rf"(.*[ _.]|decimal)?({word})([ _.].*)?" for word in (_LONGITUDE, _LATITUDE)),
    (r"(.*[ _.])?easting|east", r"(.*[ _.])?northing|north"),
    (r"x([ _.]?coord.*)?", r"y([ _.]?coord.*)?"),
]
_DEGREES, _WIDE_GAP = 180 / np.pi, 10
# Places cover most of the globe if the mean of their unit vectors is shorter than this.
_MOST_OF_THE_GLOBE = 0.7


class Coordinates(NamedTuple):
    """The numbers of a place's columns."""

    across: int
    up: int
    are_degrees: bool
    time: int | None = None  # the column of a time at which each place was measured


def find_coordinates(given: Any, names: Sequence[str], are_numbers: Sequence[bool]) -> tuple | None:
    """Give the two columns that ``coordinates`` asks for, and whether their names say degrees."""
    if given is None:
        return None
    lowered = [name.lower() for name in names]
    if isinstance(given, str) and given == "auto":
        for patterns in _NAMES:
            own = [
                [j for j, n in enumerate(lowered) if re.fullmatch(p, n) and are_numbers[j]]
                for p in patterns
            ]
            if all(own):
                return own[0][0], own[1][0], patterns is _NAMES[0]
        return None
    wanted = (
        given.split(",") if isinstance(given, str) else list(np.atleast_1d(np.array(given, object)))
    )
    found = [_number_of(each, list(names)) for each in wanted]
    if (
        len({*found} - {None}) != 2
        or len(found) != 2
        or not all(are_numbers[j or 0] for j in found)
    ):
        raise ValueError(
            f"coordinates={given!r} must be 'auto', None, or two columns of numbers, the longitude "
            f"or the easting first. The columns are {listed(names)}."
        )
    for across, up in found, found[::-1]:
        if all(map(re.fullmatch, _NAMES[0], (lowered[across or 0], lowered[up or 0]))):
            return across, up, True
    return *found, False


def _number_of(column: Any, names: list[str]) -> int | None:
    if isinstance(column, Integral):
        return int(column) % len(names) if -len(names) <= int(column) < len(names) else None
    name = match_column(str(column).strip(), names)
    return None if name is None else names.index(name)


def are_degrees(X: np.ndarray, across: int, up: int, names: Sequence[str]) -> bool:
    """Check columns whose names say degrees. Far larger numbers are a plane's."""
    largest = np.abs(X[:, up]).max()
    if 90 < largest <= 360:
        raise past_the_pole(X[:, up], names[across], names[up])
    return bool(largest <= 90)


def past_the_pole(latitudes: np.ndarray, *names: str) -> ValueError:
    """Give the error for a latitude past 90, from the names of both coordinates."""
    return ValueError(
        f"The latitude {quoted(names[1])} reaches {np.nanmax(np.abs(latitudes)):g}, which is past "
        f"90. Were it and {quoted(names[0])} swapped? If they are no degrees, rename them."
    )


class Area(NamedTuple):
    """The two columns of a place among a table's parsed values, and the box of its rows."""

    across: int
    up: int
    are_degrees: bool
    low: np.ndarray  # (2,)
    high: np.ndarray  # (2,)

    @classmethod
    def of(cls, across: int, up: int, places: np.ndarray, are_degrees: bool) -> "Area":
        """Longitudes span their shortest arc, in their own convention where that can be."""
        low, high = places.min(axis=0), places.max(axis=0)
        if are_degrees:
            around = np.unique((places[:, 0] - low[0]) % 360)
            gaps = np.diff(around, prepend=around[-1] - 360)
            first = gaps.argmax() if gaps.max() > max(2 * gaps[0], _WIDE_GAP) else 0
            low[0] += around[first]
            high[0] = low[0] + 360 - gaps[first]
        return cls(across, up, are_degrees, low, high)

    def wrapped(self, values: np.ndarray) -> np.ndarray:
        """Give values whose longitudes are within half a turn of the box's middle."""
        if not self.are_degrees:
            return values
        values, middle = values.astype(float), (self.low[0] + self.high[0]) / 2
        values[:, self.across] -= 360 * np.round((values[:, self.across] - middle) / 360)
        return values


@dataclass(frozen=True)
class Place:
    """The map from a row to a point: in the plane, or on a sphere whose unit is a degree."""

    columns: Coordinates
    frame: np.ndarray | None  # (3, 3)  east, north and up, at the middle of the rows
    center: np.ndarray  # (k,)  of the points, with their time last
    axes: np.ndarray  # (k, k)  from there to the columns of z

    @classmethod
    def of(cls, X: np.ndarray, columns: Coordinates) -> "Place":
        """Give the map to points of a unit spread, and to times of a unit spread."""
        frame = None
        if columns.are_degrees:
            up = _unit_vectors(X, columns).mean(axis=0)
            up[2] *= np.linalg.norm(up) > _MOST_OF_THE_GLOBE  # North is then the globe's own axis.
            east = np.array([-up[1], up[0] + 1e-12, 0])
            east, up = east / np.linalg.norm(east), up + np.array([1e-12, 0, 0])
            up /= np.linalg.norm(up)
            frame = np.array([east, np.cross(up, east), up])
        points = cls(columns, frame, np.empty(0), np.empty(0)).points(X)
        variances, k = points.var(axis=0), 2 + columns.are_degrees
        variances[:k] = variances[:k].sum()
        return cls(
            columns, frame, points.mean(axis=0), np.diag(np.where(variances, variances, 1) ** -0.5)
        )

    def points(self, X: np.ndarray) -> np.ndarray:
        """Give the rows' points, and any time."""
        across, up, _, time = self.columns
        own = X[:, [across, up]].astype(float)
        if self.frame is not None:
            own = _DEGREES * np.vecdot(_unit_vectors(X, self.columns)[:, None], self.frame)
        return own if time is None else np.column_stack([own, X[:, time]])

    def flattened(self, X: np.ndarray) -> np.ndarray:
        """Put a point's east and north in place of the degrees, so that no column has a seam."""
        if self.frame is None:
            return X
        X = X.astype(float)
        X[:, self.columns[:2]] = self.points(X)[:, :2]
        return X

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Give the place's columns of z."""
        return np.vecdot((self.points(X) - self.center).clip(-1e100, 1e100)[:, None], self.axes.T)

    def degrees(self, z: np.ndarray) -> np.ndarray:
        """Give the longitudes and latitudes of such columns, on a sphere."""
        x, y, height = (
            (z @ np.linalg.inv(self.axes) + self.center)[:, :3] @ np.asarray(self.frame)
        ).T
        return _DEGREES * np.column_stack([np.arctan2(y, x), np.arctan2(height, np.hypot(x, y))])


def _unit_vectors(X: np.ndarray, columns: Coordinates) -> np.ndarray:
    longitude, latitude = (X[:, j].astype(float) % 360 / _DEGREES for j in columns[:2])
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])
