"""What the user gave, where tuning starts from it, and the settings that come out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phimap.gp.candidates import NOISE_BOUNDS, STRETCH_BOUNDS, WEIGHT_BOUNDS, Candidate
from phimap.gp.factor import row_noise
from phimap.gp.input_map import InputMap, standardised
from phimap.gp.posterior import Observed
from phimap.gp.rows import Rows
from phimap.kernels.base import Kernel, Scaling, spread
from phimap.kernels.objects import ObjectKernel, is_object
from phimap.kernels.stationary import Stationary


@dataclass(frozen=True)
class Given:
    """The user's values, in the data's own units. None is to be learned."""

    kernel: Any  # "auto", a name, or a scikit-learn kernel without its white term
    length_scale: np.ndarray | None  # (d,)
    signal_variance: float | None
    noise_variance: float | None
    prior_mean: np.ndarray | None  # (t,)
    white: Any = None  # the kernel object's WhiteKernel

    @property
    def is_auto(self) -> bool:
        """Whether the kind of kernel is to be chosen."""
        return isinstance(self.kernel, str) and self.kernel == "auto"

    @property
    def own_amplitudes(self) -> bool:
        """Whether no variance is given, so that each target can have its own."""
        named = not is_object(self.kernel)
        return named and self.signal_variance is None and self.noise_variance is None


@dataclass(frozen=True)
class Settings:
    """``y = mean + amplitude · (f(inputs(x)) + ε)``, with a kernel of variance 1 for f."""

    inputs: InputMap
    kernel: Kernel
    noise: float  # the variance of ε
    mean: np.ndarray  # (t,)
    amplitude: np.ndarray  # (t,)
    candidate: Candidate  # where a warm start resumes

    def observe(self, rows: Rows) -> Observed:
        """Give rows as a posterior sees them."""
        Y = np.ascontiguousarray((rows.Y - self.mean) / self.amplitude)
        return Observed(self.inputs(rows.X), Y, row_noise(self.noise, rows.weights))


def target_scaling(rows: Rows, given: Given) -> Scaling:
    """Give the prior mean, and a scale that brings the targets' size to about 1."""
    mean = given.prior_mean
    if mean is None:
        mean = rows.Y[0] + np.average(rows.Y - rows.Y[0], axis=0, weights=rows.weights)
    scale = spread(np.vstack([rows.Y, 2 * mean - rows.Y]))  # the root mean square about the mean
    return Scaling(mean, scale if given.own_amplitudes else np.full_like(scale, scale.max()))


def first_candidate(rows: Rows, given: Given, unit: float) -> Candidate:
    """Give the start of tuning, with one shared length scale; `unit` is the targets' variance."""
    d = rows.X.shape[1]
    typical_weight = np.log(np.median(rows.weights))
    noise, noise_bounds = np.log(0.1) + typical_weight, NOISE_BOUNDS + typical_weight
    if given.white is not None and given.white.n_dims:
        noise, noise_bounds = (v[0] - np.log(unit) for v in (given.white.theta, given.white.bounds))
    elif given.noise_variance is not None:
        noise = np.log(max(given.noise_variance / unit, 1e-300))
    noise_tie = 0 if given.noise_variance is None else -1

    if is_object(given.kernel):
        kernel, p = given.kernel, given.kernel.n_dims
        theta, ties = np.r_[noise, kernel.theta], np.r_[noise_tie, 1 + np.arange(p)]
        bounds = np.vstack([noise_bounds, kernel.bounds.reshape(p, 2)])
        return Candidate(
            InputMap(Scaling(np.zeros(d), np.ones(d))), kernel, theta, bounds, ties, unit
        )

    inputs, stretch, stretch_tie = standardised(rows.X), -np.log(d) / 2, 2
    if given.length_scale is not None:
        inputs = InputMap(replace(inputs.scaling, scale=given.length_scale))
        stretch, stretch_tie = 0.0, -1
    weight = np.log((given.signal_variance or unit) / unit)
    weight_tie = 1 if given.signal_variance is None and not given.own_amplitudes else -1
    return Candidate(
        inputs,
        "matern32" if given.is_auto else given.kernel,
        np.array([noise, weight, *[stretch] * d]),
        np.array([noise_bounds, WEIGHT_BOUNDS, *[STRETCH_BOUNDS] * d]),
        np.array([noise_tie, weight_tie, *[stretch_tie] * d]),
        unit,
    )


def settle(candidate: Candidate, X: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> Settings:
    """Move the candidate's scales into the input map, and its variance into the amplitudes."""
    tuned, metric = candidate.covariance(), candidate.metric(X)
    kernel: Kernel
    if isinstance(tuned, Stationary):
        variance = tuned.weights.sum()
        kernel = Stationary(tuned.name, tuned.weights / variance, tuned.stretch / metric)
    else:
        variance = tuned.diagonal(X).mean() or 1.0
        kernel = ObjectKernel(tuned.kernel, 1 / metric, variance * candidate.unit)
    inputs = replace(candidate.inputs, stretch=metric)
    noise = candidate.noise / variance
    return Settings(inputs, kernel, noise, mean, scale * np.sqrt(variance), candidate)
