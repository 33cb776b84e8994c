"""Which likelihood the rows are tuned under, and when they are tuned once more."""

from typing import cast

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.likelihoods.base import Likelihood
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.names import named
from phimap.gp.likelihoods.normal import NORMAL
from phimap.gp.likelihoods.power import Power
from phimap.gp.outliers import find_outliers
from phimap.gp.rows import Rows
from phimap.gp.series.search import likelihood_for, tune_series
from phimap.gp.settings import Given, Settings
from phimap.gp.tuning.tuner import Task, Tuned, tune

_ROBUST_ROUNDS = 3
_SMALL_COUNT = 20  # Above such a median, the steps between whole numbers no longer matter.
# Counts of events have a variance of at least their mean. Ratings and ages are whole numbers too,
# but their residual variance is far below this share of their mean.
_SHARE_OF_POISSON = 0.5
# A Brier score. Below it the classes hardly overlap, so the softmax's amplitude has no optimum and
# its sites do not settle. Regressing the indicators is then more accurate.
_SEPARABLE = 0.15
# With so many rows of each class, held-out rows learn the link well. Tuning would meet each row too
# seldom for its site to settle, so regressing the indicators is more accurate, and faster too.
_PLENTY_OF_A_CLASS = 2500
_PROBE = 0.25  # This share of the steps tells whether small whole numbers scatter as counts do.


def choose_settings(
    rows: Rows,
    usable: np.ndarray,
    task: Task,
    robust: bool,
    rng: np.random.Generator,
    engine: Engine,
) -> tuple[Settings, np.ndarray]:
    """Tune on the usable rows; if robust, set outliers aside until they stay about the same."""
    given, outliers = task.given, np.zeros(len(rows), bool)
    filters = task.filters
    likelihood = _likelihood(rows, given, filters)
    if robust and not likelihood.is_normal(rows):
        raise ValueError(
            "robust=True measures errors in normal deviations, which counts, a lognormal's "
            "zeros, censored rows and known errors do not have. With these rows and "
            f"likelihood={likelihood.name!r}, leave robust out."
        )

    def tuned(which: np.ndarray, likelihood: Likelihood, task: Task = task) -> Tuned:
        if filters and likelihood.is_normal(rows):
            # The filter's slope dies away, so its growth needs no other bound.
            return Tuned(tune_series(rows[which], given, likelihood, task.averages), np.nan)
        bent = likelihood.bent(rows) if given.stays_in_range else likelihood
        return tune(rows[which], task._replace(likelihood=bent), rng, engine)

    if likelihood.name in ("bernoulli", "softmax") and given.is_open:
        rarest = min(rows.Y.sum(axis=0).min(), len(rows) - rows.Y.sum(axis=0).max())
        likelihood = NORMAL if rarest >= _PLENTY_OF_A_CLASS else likelihood
    if likelihood.joins_targets and given.is_open:
        # A row's indicators are one label, and not so many independent targets. Counted in full,
        # they would outweigh the priors, and the length scales would overfit.
        settings, error = tuned(usable, NORMAL, task._replace(power=1 / rows.Y.shape[1]))
        if error > _SEPARABLE:
            settings, _ = tuned(usable, likelihood, task._replace(start=settings.tuned))
        return settings, outliers
    is_free = given.likelihood == "auto" and given.time is None and not robust
    if is_free and _may_be_counts(rows, likelihood):
        power = cast(Power, likelihood)
        probe, error = tuned(usable, power, task._replace(effort=_PROBE))
        if error > _SHARE_OF_POISSON * (power.typical - power.shift):
            likelihood = Counts()
        return tuned(usable, likelihood, task._replace(start=probe.tuned))[0], outliers
    settings, _ = tuned(usable, likelihood)
    for _ in range(_ROBUST_ROUNDS if robust else 0):
        found = find_outliers(settings, settings.observe(rows)[0], outliers, engine)
        if not (usable & ~found).any():
            break
        n_changed, outliers = (found != outliers).sum(), found
        if n_changed <= 0.02 * found.sum():
            break
        settings, _ = tuned(usable & ~found, likelihood)
    return settings, outliers


def _likelihood(rows: Rows, given: Given, filters: bool) -> Likelihood:
    """Give the likelihood that is named. "auto" is a learned power, unless a target is below 0."""
    if given.likelihood != "auto":
        return named(given.likelihood).suited(rows)
    if filters:
        return likelihood_for(rows, given.time or 0)
    return Power().suited(rows) if rows.Y.min() >= 0 < np.ptp(rows.Y) else NORMAL


def _may_be_counts(rows: Rows, likelihood: Likelihood) -> bool:
    is_small = isinstance(likelihood, Power) and np.median(rows.Y) <= _SMALL_COUNT
    return bool(is_small and rows.is_plain and not Counts.domain.excludes(rows.Y).any())
