"""The posterior of many series: each has its own model, which is built when it is asked.

A series that it has never seen is any one of those that it has: a mixture of a sample of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.compute.engine import Engine
from phimap.features.base import Basis, FeatureMap
from phimap.features.nystroem import NystroemFeatures
from phimap.gp.calibration.horizon import Horizon
from phimap.gp.groups import Members
from phimap.gp.kalman.model import Population
from phimap.gp.posteriors.average import KernelOnly
from phimap.gp.posteriors.base import Errors, Moments, Observed, OwnMember
from phimap.gp.posteriors.local import USUAL_NEIGHBOURS
from phimap.gp.rows import Rows, hash_rows
from phimap.gp.series.forecast import forecast
from phimap.gp.series.population import Drawn, drawn_for, own_settings
from phimap.gp.settings import Settings
from phimap.kernels.waves import Waves

# This stands for `gp.model.Model`, which imports this file and so cannot be imported here.
Model: TypeAlias = Any

_IN_A_MIXTURE, _IN_A_TASK = 64, 32  # series
# Only this many of a series' latest rows calibrate its forecasts, which keeps a query quick.
_ROWS_FOR_HORIZON = 120
_LANDMARKS, _FREQUENCIES = 128, 512


class Catalogue(NamedTuple):
    """The draws of each series, under a hash of its rows. They are too slow to find again."""

    keys: np.ndarray  # (series,)
    drawn: Drawn


@dataclass(frozen=True)
class ManySeries(OwnMember):
    """The methods are those of `Posterior`."""

    whole: Model  # which holds the rows
    rows: Observed
    series: Members
    catalogue: Catalogue
    _last: dict[int, Model] = field(default_factory=dict, repr=False)

    @classmethod
    def fit(cls, whole: Model, earlier: Catalogue | None, engine: Engine) -> "ManySeries":
        """Weigh the draws for each series whose rows an earlier catalogue does not know."""
        settings, rows = whole.settings, whole.rows.whole()
        series = Members(rows.z[:, settings.inputs.group_column])
        keys = np.add.reduceat(hash_rows(list(rows))[series.order], series.starts)
        found = (
            {}
            if earlier is None
            else dict(zip(earlier.keys, zip(*earlier.drawn, strict=True), strict=True))
        )
        new = [i for i, key in enumerate(keys) if key not in found]
        tasks = [[_in_order(settings, rows, series[i]) for i in some] for some in _batched(new)]
        work = partial(_drawn_for_each, settings.population)
        if engine.on_cluster:
            from phimap.data.cluster import map_items

            results = engine.track(map_items(work, tasks), "Series", len(tasks))
        else:
            results = engine.map(work, tasks, "Series")
        found.update(zip(keys[new], (one for some in results for one in some), strict=True))
        drawn = Drawn(*map(np.array, zip(*(found[key] for key in keys), strict=True)))
        return cls(replace(whole, posterior=None), rows, series, Catalogue(keys, drawn))

    @property
    def widens(self) -> bool:
        """Whether each series' forecasts are checked against earlier ones."""
        return self.whole.settings.population.widens

    @property
    def basis(self) -> FeatureMap:
        """A typical series' φ."""
        return self.whole.phi

    @property
    def log_likelihood(self) -> float:
        """The sum over the series, each at its best draw and given its first row."""
        return float(self.catalogue.drawn.log_likelihood.sum())

    def coefficients(self) -> np.ndarray:
        """Give zeros, since the series share no weights."""
        return np.zeros((self.basis.size, 1))

    def _posed(self, i: int) -> tuple[Settings, Rows]:
        """Give one series' settings and rows, of u and the working targets."""
        shared = self.whole.settings
        own = _in_order(shared, self.rows, self.series[i])
        assert shared.population is not None
        drawn = Drawn(*(each[i] for each in self.catalogue.drawn))
        return own_settings(shared.population, own, drawn), Rows(own.z, own.Y, 1 / own.noise)

    def model(self, i: int) -> Model:
        """Give one series' own model."""
        if (model := self._last.get(i)) is not None:
            return model
        (settings, own), engine = self._posed(i), Engine(n_threads=1)
        basis: Basis = KernelOnly(settings.kernel)
        if not self.whole.could_be_exact(len(own)):
            features = NystroemFeatures(n_components=_LANDMARKS, random_state=0)
            basis = features._build(own.X, settings.inputs, settings.kernel, engine)._basis
        model = type(self.whole)(settings, basis, "full", USUAL_NEIGHBOURS)
        model = model.updated(own, engine)
        self._last.clear()  # a total asks each series several things in a row
        self._last[i] = model
        return model

    def ask(
        self, z: np.ndarray, question: Callable[[int, np.ndarray], Any], engine: Engine
    ) -> Iterator[tuple[np.ndarray, list]]:
        """Yield some queries' places, with the answer of their series or of each in the mixture."""
        found, u = self._find(z), z[:, : len(self.whole.settings.inputs.scaling.scale)]
        asked, mixture = Members(found), range(min(len(self.series), _IN_A_MIXTURE))

        def answer(some: list[int]) -> list[tuple[np.ndarray, list]]:
            each = ((asked[k], mixture if asked.codes[k] < 0 else [asked.codes[k]]) for k in some)
            return [(at, [question(i, u[at]) for i in which]) for at, which in each]

        for answers in engine.map(answer, _batched(list(range(len(asked)))), "Predicting"):
            yield from answers

    def _find(self, z: np.ndarray) -> np.ndarray:
        return self.series.find(z[:, self.whole.settings.inputs.group_column])

    def moments(self, z: np.ndarray, engine: Engine, *, variance: bool = True) -> Moments:
        """Predict each query on its own."""
        out = Moments.empty(len(z), 1, NUMPY)
        for at, each in self.ask(z, partial(self._predict, _alone(engine)), engine):
            out.put(at, each[0] if len(each) == 1 else _of_a_new_series(each))
        return out

    def _predict(self, engine: Engine, i: int, u: np.ndarray) -> Moments:
        settings, own = self._posed(i)
        z, out, j = settings.inputs(u), Moments.empty(len(u), 1, NUMPY), settings.inputs.time
        if (is_ahead := u[:, j] > own.X[-1, j]).any():
            out.put(is_ahead, forecast(settings, settings.observe(own)[0], z[is_ahead]))
        if not is_ahead.all():
            out.put(~is_ahead, self.model(i).fitted.moments(z[~is_ahead], engine))
        if self.widens and is_ahead.any():
            out.variance[:] += Horizon.fit(settings, own[-_ROWS_FOR_HORIZON:]).added(z[:, j])
        return _in_shared_units(settings, out)

    def covariance(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the joint covariance of the predictions' errors. Series are independent."""

        def question(i: int, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            model = self.model(i)
            own = model.fitted.covariance(model.settings.inputs(u), _alone(engine))
            found = self._predict(_alone(engine), i, u)
            scale = np.sqrt(found.variance / np.maximum(own.diagonal(), 1e-300))
            return found.mean, own * scale * scale[:, None]

        out, codes = np.zeros((len(z), len(z))), z[:, self.whole.settings.inputs.group_column]
        for at, each in self.ask(z, question, engine):
            apart = _apart(np.hstack([mean for mean, _ in each]))
            out[np.ix_(at, at)] = (sum(own for _, own in each) + apart @ apart.T) / len(each)
        return out * (codes[:, None] == codes)

    def without_each(self, rows: Observed, places: np.ndarray, engine: Engine) -> Moments:
        """Predict each of some stored rows without itself."""
        out, asked = Moments.empty(len(places), 1, NUMPY), Members(self._find(rows.z))
        for k, i in enumerate(asked.codes):
            model, own = self.model(i), self.series[i]
            if len(own) == 1:  # without its only row, it is a new series
                z = rows.z[asked[k]]
                z[:, self.whole.settings.inputs.group_column] = 0
                out.put(asked[k], self.moments(z, engine))
                continue
            order = _time_order(self.whole.settings, self.rows.z[own])
            at = np.argsort(order)[np.searchsorted(own, places[asked[k]])]
            seen = model.rows.whole().take(at)
            found = model.fitted.without_each(seen, at, _alone(engine))
            out.put(asked[k], _in_shared_units(model.settings, found))
        return out

    def surrogate(self, engine: Engine) -> "ManySurrogate":
        """Give the form in which to search for rows to measure."""
        return ManySurrogate(self, engine)

    def draw_errors(self, waves: Waves, rng: np.random.Generator, engine: Engine) -> Errors:
        """Give as many draws as there are waves. Each series makes its own, from its own seed."""
        return partial(self._errors, int(rng.integers(2**63)), waves.n_functions)

    def _errors(self, seed: int, count: int, z: np.ndarray, engine: Engine) -> np.ndarray:
        codes = z[:, self.whole.settings.inputs.group_column].copy().view(np.uint64)
        out, asked, alone = np.empty((len(z), count)), Members(codes), _alone(engine)

        def question(code: int, i: int, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            model = self.model(i)
            rng, kernel = np.random.default_rng([seed, code]), model.phi.kernel
            waves = Waves.draw(kernel, _FREQUENCIES, count, rng)
            errors = model.fitted.best.draw_errors(waves, rng, alone)(
                model.settings.inputs(u), alone
            )
            found = self._predict(alone, i, u)
            own = model.fitted.best.moments(model.settings.inputs(u), alone)
            return found.mean, errors * np.sqrt(found.variance / np.maximum(own.variance, 1e-300))[
                :, None
            ]

        for k, code in enumerate(asked.codes):
            ((_, each),) = self.ask(z[asked[k]], partial(question, code), alone)
            apart, errors = _apart(np.hstack([m for m, _ in each])), np.array([e for _, e in each])
            chosen = np.random.default_rng([seed, code]).integers(len(each), size=count)
            out[asked[k]] = apart[:, chosen] + errors[chosen, :, np.arange(count)].T
        return out


class ManySurrogate(NamedTuple):
    """The surrogate of a new series."""

    posterior: ManySeries
    engine: Engine

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Give the means and the variances: (2, 1, q)."""
        moments = self.posterior.moments(z, self.engine)
        return np.array([moments.mean.T, moments.variance[None]])

    def given(self, rows: list[Observed]) -> "ManySurrogate":
        """Condition on new rows."""
        whole = replace(self.posterior.whole, rows=self.posterior.whole.rows.plus(rows[0]))
        return ManySurrogate(
            ManySeries.fit(whole, self.posterior.catalogue, self.engine), self.engine
        )


def _own(settings: Settings, rows: Observed) -> Observed:
    return rows._replace(z=rows.z[:, : len(settings.inputs.scaling.scale)])


def _time_order(settings: Settings, z: np.ndarray) -> np.ndarray:
    return np.argsort(z[:, settings.inputs.time], stable=True)


def _in_order(settings: Settings, rows: Observed, which: np.ndarray) -> Observed:
    """Give some rows in order of time, with u for z."""
    return _own(settings, rows.take(which[_time_order(settings, rows.z[which])]))


def _batched(numbers: list[int]) -> list[list[int]]:
    return [numbers[start : start + _IN_A_TASK] for start in range(0, len(numbers), _IN_A_TASK)]


def _drawn_for_each(population: Any, each: list[Observed]) -> list[Drawn]:
    assert isinstance(population, Population)
    return [drawn_for(population, rows) for rows in each]


def _alone(engine: Engine) -> Engine:
    """Give the resources of one series, which is too small for threads or a device."""
    return Engine(NUMPY, 1, engine.memory // engine.n_threads)


def _in_shared_units(settings: Settings, own: Moments) -> Moments:
    """Undo a series' scaling. Its kernel's share of the variance stays, as the novelty."""
    mean, variance, noise, _ = settings.latent(own)
    return Moments(mean, variance[:, 0], own.local_errors, own.kernel_variance, noise[:, 0])


def _apart(means: np.ndarray) -> np.ndarray:
    """Give series' departures from their mean, (q, series), widened to suit one more series."""
    n = means.shape[1]
    return (means - means.mean(axis=1, keepdims=True)) * np.sqrt((n + 1) / max(n - 1, 1))


def _of_a_new_series(each: list[Moments]) -> Moments:
    mixed = Moments(*(np.mean(values, axis=0) for values in zip(*each, strict=True)))
    variance = mixed.variance + np.mean(_apart(np.hstack([one.mean for one in each])) ** 2, axis=1)
    return mixed._replace(variance=variance, kernel_variance=np.ones_like(variance))
