"""The latent function's whole covariance: a family's kernel, the parts, and the groups' effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phimap.compute.backend import Array, Backend
from phimap.features.parts.base import Fade, Part, Parts
from phimap.gp.groups import Grouping
from phimap.gp.input_map import NEGLIGIBLE, Carried, InputMap
from phimap.gp.posteriors.average import Draw
from phimap.gp.rows import Rows
from phimap.gp.tuning.family import Block, Family
from phimap.gp.tuning.parameters import Parameter, Values
from phimap.kernels.grouped import GroupEffects

_VARIANCE_OF_GROUPS, _WIDTH = 0.3, 1.5
# A station's own level looks like the map's finest detail, which also serves the places near it.
# So on a map the groups start with next to nothing, and get what the map cannot explain.
_VARIANCE_OF_STATIONS = 3e-4
_TYPICAL_ROWS = 2048


@dataclass(frozen=True)
class Covariance:
    """Each part's variances are a parameter under its name, and the groups' are "effects"."""

    family: Family
    rows: Rows
    carried: Carried | None = None
    grouping: Grouping | None = None
    parts: tuple[Part, ...] = ()
    of_parts: dict[str, Parameter] = field(default_factory=dict)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """All that it depends on."""
        found = self.family.parameters | self.of_parts
        if self.grouping is not None:
            n = self.grouping.variances.max() + 1
            typical = _VARIANCE_OF_STATIONS if self.family.plain.place else _VARIANCE_OF_GROUPS
            found["effects"] = Parameter.variance(np.full(n, typical / n), _WIDTH)
        return found

    @cached_property
    def columns(self) -> np.ndarray:
        """The rows as the parts take them, with any transformer's columns last."""
        u = self.family.plain(self.rows.X)
        return u if self.carried is None else np.hstack([u, self.carried(self.rows.X)])

    def with_part(self, part: Part, variance: float, width: float = _WIDTH) -> "Covariance":
        """Add a part, whose groups of features share a typical variance evenly."""
        n = part.groups.max() + 1
        added = {part.name: Parameter.variance(np.full(n, variance / n), width)}
        return replace(self, parts=(*self.parts, part), of_parts=self.of_parts | added)

    def _deviations(self, x: Values) -> list[np.ndarray]:
        return [np.exp(x[part.name] / 2)[part.groups] for part in self.parts]

    def block(self, x: Values, which: np.ndarray, backend: Backend, dtype: Any) -> Block:
        """Give the covariance among some of the rows. No part fades within their range."""
        K, own, pull_back_own = self.family.block(x, which, backend, dtype)
        u, pairs = self.columns[which], zip(self.parts, self._deviations(x), strict=True)
        features = [own, *(part(u) * deviations for part, deviations in pairs)]
        if grouping := self.grouping:
            group = backend.asarray(np.asarray(self.rows.group)[which])
            psi = grouping(self.rows.X[which]) * np.exp(x["effects"] / 2)[grouping.variances]
            same, psi = group[:, None] == group, backend.asarray(psi.astype(dtype))
            K += same * (psi @ psi.T)

        def pull_back(W: Array, by_features: np.ndarray) -> Values:
            found = pull_back_own(W, by_features[:, : (start := own.shape[1])])
            for part, each in zip(self.parts, features[1:], strict=True):
                moved = by_features[:, start : (start := start + each.shape[1])]
                found[part.name] = np.bincount(part.groups, np.einsum("ij,ij->j", moved, each)) / 2
            if grouping:
                each = backend.to_numpy(backend.xp.sum(psi * ((W * same) @ psi), axis=0))
                found["effects"] = np.bincount(grouping.variances, each) / 2
            return found

        return Block(K, np.hstack(features), pull_back)

    def frozen(self, each: list[Values]) -> tuple[InputMap, Parts, list[Draw], float]:
        """Give the first values' input map and parts, and all the values as draws on that map.

        Their unit of variance, which is given last, is that of the first one's kernel.
        """
        inputs, X = self.family.inputs(each[0]), self.rows.X
        stretch = np.broadcast_to(inputs.stretch, inputs.width)
        inputs = replace(inputs, carried=self.carried, grouping=self.grouping)
        stretch = np.r_[stretch, np.full(inputs.n_carried, NEGLIGIBLE)]
        ends = np.r_[X.argmin(axis=0), X.argmax(axis=0)]
        z = inputs(X[np.r_[: len(X) : -(-len(X) // _TYPICAL_ROWS), ends]])
        members = *(part for part, _ in self.family.lines(each[0])), *self.parts
        fade = Fade.around((z / stretch)[:, : X.shape[1]], but=inputs.time)
        parts = Parts(members, fade if any(part.fades for part in members) else None)
        # Far away a line or a curve fades, and leaves the variance that it had among the rows.
        # The prior mean takes the place of a constant term.
        lost = parts.unscaled(z / stretch)[: -len(ends)].var(axis=0)
        lost *= [part.fades for part in members for _ in part.groups]
        unit = self.family.kernel(each[0], inputs).diagonal(z).mean() or 1.0

        def draw(x: Values) -> Draw:
            own = [deviations for _, deviations in self.family.lines(x)] + self._deviations(x)
            deviations = np.concatenate([np.empty(0), *own]) / unit**0.5
            far, kernel = lost @ deviations**2, self.family.kernel(x, inputs).scaled(1 / unit)
            deviations, effects = np.append(deviations, [far**0.5] if parts.fade else []), None
            if self.grouping is not None:
                sizes = np.sqrt(np.exp(x["effects"]) / unit)[self.grouping.variances]
                effects = GroupEffects(inputs.group_column, sizes / NEGLIGIBLE)
            return Draw(kernel, deviations, 1.0, float(kernel.diagonal(z).mean() + far), effects)

        draws = list(map(draw, each))
        return inputs, replace(parts, deviations=draws[0].deviations, stretch=stretch), draws, unit
