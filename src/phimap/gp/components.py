"""The latent mean, taken apart by the parts of φ."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.engine import Engine
from phimap.features.parts.series import Season
from phimap.gp.model import Model
from phimap.gp.series.many import ManySeries
from phimap.kernels.base import spread
from phimap.kernels.markov import Markov


def components(
    model: Model,
    coefficients: np.ndarray,
    X: np.ndarray,
    names: Sequence[str],
    engine: Engine,
    group: np.ndarray | None,
) -> list[pd.DataFrame]:
    """Give a frame for each target. `coefficients` are θ in the latent's units: (m, t)."""
    if isinstance(model.posterior, ManySeries):
        return [_of_many_series(model.posterior, model.settings.inputs(X, group), names, engine)]
    parts, theta = model.settings.parts, coefficients[model.phi.n_kernel :]
    of_groups = ["group"] * (model.settings.effects is not None)
    own = {"constant", "kernel", *of_groups, *(part.name for part in parts.members)}
    labels = [
        label if isinstance(label, str) else f"{names[label]}{' (column)' * (names[label] in own)}"
        for label in parts.labels
    ]
    columns = list(dict.fromkeys(["constant", *labels, *of_groups, "kernel"]))
    belongs = np.array(labels, str)[:, None] == np.array(columns)
    out = np.empty((theta.shape[1], len(X), len(columns)))
    for which, z in model.batches(X, engine, group):
        effects = parts(z) @ (theta.T[:, :, None] * belongs)
        effects[:, :, 0] += model.settings.mean[:, None]
        for name, mean in _moving(model, z):
            effects[:, :, columns.index(name)] += (mean * model.settings.amplitude).T
        total = model.mean(model.fitted.moments(z, engine, variance=False))
        if model.settings.effects is not None:
            shared = model.fitted.moments(model.settings.effects.without(z), engine, variance=False)
            effects[:, :, -2] = (total - model.mean(shared)).T
        effects[:, :, -1] = total.T - effects.sum(axis=2)
        out[:, which] = effects
    return [pd.DataFrame(each, columns=columns) for each in out]


def _of_many_series(
    posterior: ManySeries, z: np.ndarray, names: Sequence[str], engine: Engine
) -> pd.DataFrame:
    """Give each series' own components. Its constant is that of all, and the group's effect."""

    def question(i: int, u: np.ndarray) -> pd.DataFrame:
        model = posterior.model(i)
        theta = model.fitted.coefficients() * model.settings.amplitude
        return components(model, theta, u, names, Engine(n_threads=1), None)[0]

    answers = posterior.ask(z, question, engine)
    frame = pd.concat(
        pd.DataFrame(np.mean(each, axis=0), at, each[0].columns) for at, each in answers
    ).sort_index()
    constant, kernel = posterior.rows.Y.mean(), frame.pop("kernel")
    return frame.assign(constant=constant, group=frame["constant"] - constant, kernel=kernel)


def _moving(model: Model, z: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield what a series' kernel adds to its trend and to each season, on the exact path."""
    if not (isinstance(kernel := model.settings.kernel, Markov) and model.is_exact):
        return
    # The kernel's last exponential is the short-lived term. The others make up the trend.
    terms: dict[str, Any] = {
        "trend": (np.arange(len(kernel.rates)) < len(kernel.rates) - 1, np.False_)
    }
    for part in model.settings.parts.members:
        if isinstance(part, Season):
            terms[part.name] = np.False_, np.isin(kernel.frequencies, part.frequencies)
    members: Any = model.fitted.members
    for name, marks in terms.items():
        each = [one.basis.kernel.only(*marks)(z, one.rows.z) @ one.alpha for one in members]
        yield name, np.mean(each, axis=0)


def length_scales(model: Model, coefficients: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Give the scales of a plain kernel whose functions are as steep along each column.

    The kernel's term counts, and each column's own effect as if it were a line.
    """
    settings, d = model.settings, X.shape[1]
    own = settings.inputs.length_scales()
    belongs = np.array(settings.parts.labels, object)[:, None] == np.arange(d)
    if not belongs.any():
        return own
    theta = coefficients[model.phi.n_kernel :] / settings.amplitude
    effects = settings.parts(settings.inputs(X)) @ (theta.T[:, :, None] * belongs)
    variances = effects.var(axis=1).mean(axis=0)
    return own * np.sqrt((1 + variances.sum()) / (1 + variances * (own / spread(X)) ** 2))
