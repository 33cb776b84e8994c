"""The Kalman filter of a linear model whose weights drift, under many settings at once.

Weight j has the covariance ``variances[j] · exp(-rates[j] · |t - t'|)``; at a rate of 0 it is
constant. Time goes with the number of rows, and with the square of the number of weights.
"""

from typing import Any, NamedTuple

import numpy as np

from phimap.compute.jit import exp, fused

_LANES = 64  # settings at a time, so that their covariances stay in the cache


class Innovations(NamedTuple):
    """Each row's error when it is predicted from the earlier ones, under s settings."""

    errors: np.ndarray  # (n, t, s)
    variances: np.ndarray  # (n, s)


def innovations(
    time: np.ndarray,
    features: np.ndarray,
    Y: np.ndarray,
    noise: np.ndarray,
    variances: np.ndarray,
    rates: np.ndarray,
) -> Innovations:
    """Filter n rows in order of time. `noise` is (n, s), and `variances` and `rates` are (j, s).

    Rows past those of Y are only predicted, as if their targets were 0.
    """
    gaps, rows = np.diff(time, prepend=time[0]), list(map(np.ascontiguousarray, (features, Y)))
    found = []
    for start in range(0, noise.shape[1], _LANES):
        own = [each[:, start : start + _LANES].copy() for each in (noise, variances, rates)]
        found.append((np.empty((len(time), Y.shape[1], own[0].shape[1])), np.empty(own[0].shape)))
        _filter(gaps, *rows, *own, *found[-1])
    return Innovations(*(np.concatenate(each, axis=-1) for each in zip(*found, strict=True)))


@fused
def _filter(
    gaps: Any,
    features: Any,
    Y: Any,
    noise: Any,
    variances: Any,
    rates: Any,
    errors: Any,
    totals: Any,
) -> None:
    """The settings are the innermost axis, so that every loop uses SIMD."""
    m, lanes = variances.shape
    # The weights' means, and the lower triangle of the covariance that the rows have explained.
    means, explained = np.zeros((Y.shape[1], m, lanes)), np.zeros((m * (m + 1) // 2, lanes))
    # `across` is the weights' covariance with the last row, and `fresh` that with the current one.
    decay, across, gain = np.empty((m, lanes)), np.zeros((m, lanes)), np.zeros((m, lanes))
    fresh = np.empty((m, lanes))
    for i in range(len(gaps)):
        u = features[i]
        for j in range(m):
            for s in range(lanes):
                decay[j, s] = exp(-rates[j, s] * gaps[i])
                fresh[j, s] = variances[j, s] * u[j]
        at = 0
        for j in range(m):
            for k in range(j + 1):
                own, other = u[k], u[j] if k < j else 0.0
                line = explained[at]
                for s in range(lanes):
                    line[s] = (line[s] + gain[j, s] * across[k, s]) * decay[j, s] * decay[k, s]
                for s in range(lanes):
                    fresh[j, s] -= line[s] * own
                for s in range(lanes):
                    fresh[k, s] -= line[s] * other
                at += 1
        totals[i] = noise[i]
        for j in range(m):
            for s in range(lanes):
                across[j, s] = fresh[j, s]
                totals[i, s] += fresh[j, s] * u[j]
        for j in range(m):
            for s in range(lanes):
                gain[j, s] = fresh[j, s] / totals[i, s] if i < len(Y) else 0.0
        for t in range(Y.shape[1]):
            errors[i, t] = Y[i, t] if i < len(Y) else 0.0
            for j in range(m):
                for s in range(lanes):
                    means[t, j, s] *= decay[j, s]
                    errors[i, t, s] -= means[t, j, s] * u[j]
            for j in range(m):
                for s in range(lanes):
                    means[t, j, s] += gain[j, s] * errors[i, t, s]
