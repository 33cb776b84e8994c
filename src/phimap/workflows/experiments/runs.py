"""A table of runs, some measured and some under way, and the choice of the next."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.arguments import generator
from phimap.gp.regressor import GPRegressor
from phimap.gp.reporting import answers
from phimap.tables.columns import Category
from phimap.tables.encoder import encoding_of
from phimap.tables.encoding import Encoding
from phimap.tables.given import beside
from phimap.tables.inference import kind_of
from phimap.tables.names import counted, listed, match_column, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.cells import labels, refuse
from phimap.tables.parsing.notation import settle
from phimap.tables.parsing.numbers import numbers
from phimap.tables.roles import Roles
from phimap.workflows.experiments.space import Space, read_bounds
from phimap.workflows.supervised.model import named
from phimap.workflows.supervised.scores import LEVEL
from phimap.workflows.supervised.support import gaps_in

_FEWEST_RUNS, _N_CENTRES = 3, 4
_NAMES_A_RUN = (
    r"(?i)(run|trial|exp(eriment)?|sample|row|index|column_1)?[ _.]*(id|no|nr|number|name|#)?\.?"
)
_IS_A_NOTE = r"(?i)(notes?|comments?|remarks?)"


@dataclass(frozen=True)
class Runs:
    """The runs so far."""

    target: str
    encoding: Encoding
    values: np.ndarray
    y: np.ndarray  # NaN for a run under way
    space: Space
    bounded: tuple[str, ...]
    constants: dict[str, Any]  # settings that never changed, and so stay as they are

    @classmethod
    def of(
        cls, table: pd.DataFrame, roles: Roles, given: Notation, ranges: Sequence[str]
    ) -> "Runs":
        """Understand the table. `ranges` are the texts of ``--bound``."""
        roles, notation = roles.found_in(table), settle(table, given)
        bounds, y = read_bounds(ranges, table, notation), numbers(table[roles.target], notation)
        if (n := int(np.isfinite(y).sum())) < _FEWEST_RUNS:
            raise ValueError(
                f"{quoted(roles.target)} has {counted(n, 'value')}, and a suggestion needs "
                f"{_FEWEST_RUNS}. Spread the first runs over the ranges."
            )
        kept, reasons = {*roles.categorical, *roles.numeric, *bounds}, {}
        kinds = {
            n: kind_of(table[n], notation) for n in table if n not in (roles.target, *roles.drop)
        }
        for name in kinds.keys() - kept:
            if kinds[name] in ("date", "time of day") or re.fullmatch(_IS_A_NOTE, name):
                reasons[name] = "left out: a record, and no setting"
            elif re.fullmatch(_NAMES_A_RUN, name) and table[name].is_unique:
                reasons[name] = "left out: it names the runs"
        inputs = [name for name in kinds if name not in reasons]
        # Among a few runs every solvent may differ, and the encoder would take it for a name.
        words = [name for name in inputs if kinds[name] == "text" and len(table) < 20]
        roles = replace(
            roles,
            categorical=(
                *roles.categorical,
                *(name for name in words if name not in roles.numeric),
            ),
            numeric=(*roles.numeric, *(name for name in bounds if kinds.get(name) == "number")),
        )
        encoding = encoding_of(roles.encoder(inputs, notation).fit(table[inputs]))
        summary = {name: (encoding.summary | reasons)[name] for name in kinds}
        constants = {n: table[n].iloc[0] for n in inputs if summary[n] == "left out: constant"}
        values = encoding.values(table, notation)
        space, encoding = Space.of(encoding, values, bounds), replace(encoding, summary=summary)
        return cls(str(roles.target), encoding, values, y, space, tuple(bounds), constants)

    def describe(self) -> dict[str, str]:
        """Say what each column may be."""
        said = dict(self.encoding.summary)
        for column, low, high, is_whole in zip(
            self.encoding.columns, self.space.low, self.space.high, self.space.is_whole, strict=True
        ):
            if isinstance(column, Category):
                said[column.name] = f"one of {listed(column.levels)}"
            else:
                kind = "a whole number" if is_whole else "a number"
                said[column.name] = f"{kind} from {column.show(low)} to {column.show(high)}"
        return said

    def suggest(
        self,
        gp: GPRegressor,
        n: int,
        maximize: bool,
        candidates: pd.DataFrame | None,
        given: Notation,
    ) -> pd.DataFrame:
        """Fit the GP, and give the n rows to measure next with what it expects of each."""
        expand, is_measured = self.encoding.expand, np.isfinite(self.y)
        gp.fit(expand(self.values[is_measured]), self.y[is_measured])
        rng = generator(gp.random_state)
        how: dict[str, Any] = {"n": n, "maximize": maximize, "random_state": rng}
        if not is_measured.all():
            how["pending"] = expand(self.values[~is_measured])
        if candidates is not None:
            values, is_allowed = self._parse(candidates, given)
            chosen = np.flatnonzero(is_allowed)[self._among(gp, values[is_allowed], how)]
            rows, values = candidates.iloc[chosen], values[chosen]
        else:
            values = self._within(gp, how)
            rows = self._spelt(values)
        return beside(rows, named(answers(gp, expand(values), LEVEL), self.target))

    def _within(self, gp: GPRegressor, how: dict[str, Any]) -> np.ndarray:
        space, n_features = self.space, len(self.encoding.owners)
        if (
            not space.is_whole.any()
            and n_features == len(space.low)
            and any(space.high > space.low)
        ):
            return space.rounded(gp.suggest(np.column_stack([space.low, space.high]), **how))
        best = np.argsort(-self.y if how["maximize"] else self.y)[:_N_CENTRES]  # NaN comes last
        centres = self.values[best]
        for _ in range(2):  # the second round looks closer at what the first one found
            options = np.vstack([space.candidates(centres, how["random_state"]), centres])
            options = options[space.holds(options).all(axis=1)]
            centres = options[self._among(gp, options, how)]
        return centres

    def _among(self, gp: GPRegressor, options: np.ndarray, how: dict[str, Any]) -> list[int]:
        """Give the places of the chosen options. None is a run that the table has already."""
        X = self.encoding.expand(options) + 0.0
        places = {row.tobytes(): i for i, row in reversed(list(enumerate(X)))}
        for row in self.encoding.expand(self.values) + 0.0:
            places.pop(row.tobytes(), None)
        if len(places) < how["n"]:
            raise ValueError(
                f"There {'is' if len(places) == 1 else 'are'} {counted(len(places), 'new row')} to "
                f"choose from, and -n asks for {how['n']:,}. Ask for fewer, or widen the choice."
            )
        chosen = gp.suggest(candidates=X[sorted(places.values())], **how)
        return [places[row.tobytes()] for row in chosen]

    def _parse(self, candidates: pd.DataFrame, given: Notation) -> tuple[np.ndarray, np.ndarray]:
        """Give the candidates' values, and mark those within the given bounds."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* had no gaps")
            values = self.encoding.parse(candidates, given)
        for name, gaps in zip(self.encoding.names, gaps_in(self.encoding, values).T, strict=True):
            if gaps.any():
                cells = candidates[match_column(name, list(candidates))]
                is_empty = labels(cells, given).isna().to_numpy()
                refuse(cells, is_empty, "but a candidate needs every value. Fill it in.")
        is_free = ~np.isin(self.encoding.names, self.bounded)
        return values, (self.space.holds(values) | is_free).all(axis=1)

    def _spelt(self, values: np.ndarray) -> pd.DataFrame:
        columns = dict(self.constants)
        for column, own, whole in zip(
            self.encoding.columns, values.T, self.space.is_whole, strict=True
        ):
            is_count = whole and not isinstance(column, Category) and np.abs(own).max() < 2**53
            columns[column.name] = own.astype(np.int64) if is_count else column.spell(own)
        return pd.DataFrame(
            {name: columns[name] for name in self.encoding.summary if name in columns}
        )
