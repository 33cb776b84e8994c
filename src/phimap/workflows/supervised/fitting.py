"""From a table to a scored GP of all its rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phimap.compute.arguments import generator
from phimap.data.sources import Shipped, read
from phimap.gp import reporting
from phimap.gp.classifier import GPClassifier
from phimap.gp.regressor import GPRegressor
from phimap.gp.rows import HELD_OUT, choose_held
from phimap.mcrbm.estimator import McRBM
from phimap.tables import suspicions
from phimap.tables.columns import Quantity
from phimap.tables.encoder import TableEncoder
from phimap.tables.names import quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import settle
from phimap.tables.passes import Survey, gathered
from phimap.tables.sorting import kind_of
from phimap.workflows.roles import Roles, Target, groups_of, times_of, weights_of
from phimap.workflows.supervised.model import HeldOut, TableModel, with_codes
from phimap.workflows.supervised.scores import Scores, score

_ENOUGH_TO_HOLD_OUT = 20
_LATEST = 0.1  # of the rows
_ROWS_AT_ONCE = 2**18


class _Parsed(NamedTuple):
    """Rows of the table, as numbers."""

    values: np.ndarray  # (n, columns)
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray  # whole numbers, shared by equal rows or by the rows of a group
    numbers: np.ndarray  # in the file

    def take(self, which: np.ndarray) -> "_Parsed":
        return _Parsed(*(part[which] for part in self))


@dataclass(frozen=True)
class Study:
    """A table that has been read once and understood, and is ready to be fitted."""

    survey: Survey
    roles: Roles
    notation: Notation
    encoder: TableEncoder
    targets: Callable[[pd.DataFrame], np.ndarray]
    classes: np.ndarray | None
    n_without_target: int

    @classmethod
    def of(
        cls, chunks: Callable[[], Iterable[pd.DataFrame]], roles: Roles, given: Notation, task: str
    ) -> "Study":
        """Pass over the table. `task` is "regression", "classification" or "auto"."""
        first = iter(chunks())
        top = next(first)
        roles, unread = roles.found_in(top), [chain([top], first)]
        target = Target(str(roles.target), given)
        survey = Survey.of(lambda: target.labelled(unread.pop() if unread else chunks()))
        sample = survey.sample.drop(columns=[n for n in roles.drop if n != roles.time])
        notation = settle(sample, given)
        targets, classes = target.reader(sample, notation, task)
        apart = {roles.target, roles.weight, roles.group, *roles.drop}
        inputs = [name for name in sample if name not in apart]
        if (
            roles.time
            and roles.time in inputs
            and kind_of(sample[roles.time], notation) == "number"
        ):
            roles = replace(roles, numeric=(*roles.numeric, roles.time))
        encoder = roles.encoder(inputs, notation).fit(sample[inputs])
        return cls(survey, roles, notation, encoder, targets, classes, target.n_without)

    def parse(self, chunk: pd.DataFrame) -> _Parsed:
        """Read some of the table's rows."""
        roles, notation = self.roles, self.notation
        values, y = self.encoder._values(chunk, notation), self.targets(chunk)
        weights = weights_of(chunk[roles.weight], notation) if roles.weight else np.ones(len(y))
        if roles.group is None:
            keys = pd.util.hash_pandas_object(pd.DataFrame(values).assign(y=y), index=False)
        else:
            keys = pd.util.hash_array(groups_of(chunk[roles.group], notation))
        return _Parsed(values, y, weights, np.asarray(keys) >> 11, chunk.index.to_numpy())

    def cautions(self, rows: _Parsed) -> list[str]:
        """Give what the user should know before trusting the scores."""
        columns = self.encoder._columns
        numeric = suspicions.numbers_by_name(columns, rows.values)
        if self.classes is None:
            numeric = {str(self.roles.target): rows.y} | numeric
        return suspicions.missing_codes(numeric) + suspicions.give_aways(
            columns, rows.values, rows.y
        )

    def times(self, rows: _Parsed) -> tuple[str, np.ndarray] | None:
        """Give the name and the values of the column that orders the sample, if one does."""
        if self.roles.time is not None:
            times = times_of(self.survey.sample[self.roles.time], self.notation)
            return self.roles.time, times.astype(float)
        for column, values in zip(self.encoder._columns, rows.values.T, strict=True):
            if isinstance(column, Quantity) and column.kind == "date":
                return column.name, values
        return None


@dataclass(frozen=True)
class Fitter:
    """How to fit a study."""

    study: Study
    resources: dict[str, Any]  # random_state, device, n_jobs, memory and verbose
    correction: str = "full"
    learn_features: bool = False
    on_cluster: bool = False

    def fit(self, source: str, warn: Callable[[str], None]) -> TableModel:
        """Fit all rows but some, score those, and then let the GP see them too."""
        study, rng = self.study, generator(self.resources["random_state"])
        rows = study.parse(study.survey.sample)
        if not rows.weights.any():
            raise ValueError(f"Every weight in {quoted(study.roles.weight)} is 0. Correct them.")
        for caution in (cautions := study.cautions(rows)):
            warn(caution)
        held = choose_held(rows.units, rng) & (len(rows.y) >= _ENOUGH_TO_HOLD_OUT)
        latest = self._score_latest(rows)
        rbm, gp = self._prepare(rows.take(~held))

        def block(part: _Parsed) -> np.ndarray:
            X = with_codes(study.encoder._expand(part.values, part.numbers), rbm)
            y = part.y if study.classes is None else np.searchsorted(study.classes, part.y)
            later = np.isin(part.units, rows.units[held])
            return np.column_stack([X, y, part.weights * ~later, part.weights * later, part.units])

        parts = [rows] if study.survey.is_whole else map(study.parse, study.survey.chunks())
        with gathered(map(block, parts), self.on_cluster or not study.survey.is_whole) as table:
            X, (y, weights, _, units) = table[:, :-4], table[:, -4:].T
            grouped = self._has_groups(rows.take(~held))
            self._begin(gp, X.view(Shipped) if self.on_cluster else X, y, weights, grouped, units)
            mark = reporting.snapshot(gp)
            asked = rows.take(np.flatnonzero(held & (rows.weights > 0)))
            asked = asked.take(np.sort(rng.permutation(len(asked.y))[:HELD_OUT]))
            held_out = None
            if len(asked.y):
                scores = self._score(rbm, gp, asked, rows.y[~held])
                held_out = HeldOut(*asked[:3], mark, scores, study.roles.group)
            for start in range(0, len(table), _ROWS_AT_ONCE):
                part = read(table, slice(start, start + _ROWS_AT_ONCE))
                if len(part := part[part[:, -2] > 0]):
                    gp.partial_fit(part[:, :-4], self._labels(part[:, -4]), part[:, -2])
        for estimator in filter(None, [gp, rbm]):
            estimator.set_params(verbose=False, n_jobs=None, memory="auto")
        name, n_rows = str(study.roles.target), study.survey.n_rows
        return TableModel(name, study.encoder, rbm, gp, source, n_rows, held_out, latest, cautions)

    def _prepare(self, rows: _Parsed) -> tuple[McRBM | None, Any]:
        """Learn what lies under the GP from training rows, and give the GP unfitted."""
        encoder, is_regression = self.study.encoder, self.study.classes is None
        encoder._learn_means(
            rows.values, rows.y if is_regression else rows.y.astype(str), rows.numbers
        )
        rbm = None
        if self.learn_features:
            rbm = McRBM(**self.resources).fit(encoder._expand(rows.values, rows.numbers))
        if is_regression:
            calibrate = self.correction != "full" and len(np.unique(rows.units)) >= 100
            own: dict[str, Any] = {"correction": self.correction, "calibrate": calibrate or "auto"}
            return rbm, GPRegressor(**own, **self.resources)
        return rbm, GPClassifier(correction=self.correction, **self.resources)

    def _has_groups(self, rows: _Parsed) -> bool:
        return self.study.roles.group is not None and len(set(rows.units[rows.weights > 0])) > 1

    def _begin(self, gp: Any, X: Any, y: Any, weights: Any, grouped: bool, units: Any) -> None:
        """Make the first fit. For classes, y holds their numbers, as a file of floats can."""
        classes, groups = self.study.classes, units if grouped else None
        if classes is None:
            gp.fit(X, y, weights, groups)
        else:
            gp.partial_fit(X, y, weights, groups, classes=np.arange(len(classes)))
            gp.classes_ = classes

    def _labels(self, y: np.ndarray) -> np.ndarray:
        return y if self.study.classes is None else self.study.classes[y.astype(int)]

    def _score(self, rbm: McRBM | None, gp: Any, rows: _Parsed, seen: np.ndarray) -> Scores:
        X = with_codes(self.study.encoder._expand(rows.values), rbm)
        return score(gp, X, rows.y, rows.weights, seen)

    def _score_latest(self, rows: _Parsed) -> Scores | None:
        """Fit another model on the sample's earlier rows, so that nothing of the later leaks."""
        if (order := self.study.times(rows)) is None or np.isnan(order[1]).all():
            return None
        times, classes = order[1], self.study.classes
        late = times >= np.nanquantile(times, 1 - _LATEST, method="higher")
        early, later = (rows.take(side & (rows.weights > 0)) for side in (~late, late))
        if len(early.y) < _ENOUGH_TO_HOLD_OUT or not len(later.y):
            return None
        rbm, gp = self._prepare(early)
        X = with_codes(self.study.encoder._expand(early.values, early.numbers), rbm)
        y = early.y if classes is None else np.searchsorted(classes, early.y)
        self._begin(gp, X, y, early.weights, self._has_groups(early), early.units)
        return self._score(rbm, gp, later, early.y)
