"""The latent mean, taken apart by the parts of φ."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.engine import Engine
from phimap.features.parts.base import Parts
from phimap.features.parts.series import Season
from phimap.gp.model import Model
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.series.many import ManySeries
from phimap.kernels.base import Kernel, spread
from phimap.kernels.markov import Markov
from phimap.kernels.seasonal import Seasonal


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
    of_terms = [each for each in getattr(model.settings.kernel, "labels", ()) if each != "kernel"]
    own = {
        "constant",
        "kernel",
        "trend",
        "calendar",
        *of_groups,
        *(part.name for part in parts.members),
    }
    labels = [
        label if isinstance(label, str) else f"{names[label]}{' (column)' * (names[label] in own)}"
        for label in parts.labels
    ]
    columns = list(
        dict.fromkeys(["constant", *labels, *_by_period(of_terms), *of_groups, "kernel"])
    )
    belongs = np.array(labels, str)[:, None] == np.array(columns)
    out = np.empty((theta.shape[1], len(X), len(columns)))
    for which, z in model.batches(X, engine, group):
        effects = parts(z) @ (theta.T[:, :, None] * belongs)
        for at, own_effects in _with_own_theta(model, z, belongs, columns, engine):
            effects[:, at] = own_effects
        effects[:, :, 0] += model.settings.mean[:, None]
        total = model.mean(model.fitted.moments(z, engine, variance=False))
        if model.settings.effects is not None:
            shared = model.fitted.moments(model.settings.effects.without(z), engine, variance=False)
            effects[:, :, -2] = (total - model.mean(shared)).T
        effects[:, :, -1] += total.T - effects.sum(axis=2)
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


def _by_period(labels: list[str]) -> list[str]:
    return sorted(labels, key=lambda label: float(label.partition(" ")[2] or 0))


def _with_own_theta(
    model: Model, z: np.ndarray, belongs: np.ndarray, columns: list[str], engine: Engine
) -> list[tuple[Any, np.ndarray]]:
    """Give a series' components at those queries where exact posteriors can part its kernel."""

    def effects(exact: Any, z: np.ndarray) -> np.ndarray:
        out = exact.basis.parts(z) @ (exact.weights.mean.T[:, :, None] * belongs)
        for name, term in _labelled(exact.basis.basis.kernel, model.settings.parts):
            out[:, :, columns.index(name)] += (term(z, exact.rows.z) @ exact.alpha).T
        return out * model.settings.amplitude[:, None, None]

    if isinstance(model.posterior, WindowPosterior):
        return model.posterior.ask(z, effects, engine)
    if model.settings.inputs.time is None or not model.is_exact:
        return []
    return [(slice(None), np.mean([effects(one, z) for one in model.fitted.members], axis=0))]


def _labelled(kernel: Any, parts: Parts) -> Iterator[tuple[str, Kernel]]:
    """Yield the terms of a series' kernel that belong to its trend and to each season."""
    if isinstance(kernel, Seasonal):
        for label in dict.fromkeys(kernel.labels):
            yield label, kernel.scaled(np.equal(kernel.labels, label))
    elif isinstance(kernel, Markov):
        # The last exponential is the short-lived term. The others make up the trend.
        yield "trend", kernel.only(np.arange(len(kernel.rates)) < len(kernel.rates) - 1, False)
        for part in parts.members:
            if isinstance(part, Season):
                yield part.name, kernel.only(False, np.isin(kernel.frequencies, part.frequencies))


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
