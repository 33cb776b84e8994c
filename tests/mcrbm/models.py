"""Small models, and slow but plain ways to know the truth about them."""

from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax

from phimap import McRBMParameters


def random_model(rng, D=2, F=3, N=2, M=2, **options):
    C, P, W = rng.normal(size=(D, F)), -rng.random((F, N)), rng.normal(size=(D, M))
    biases = rng.normal(size=N) + 1, rng.normal(size=M), 0.3 * rng.normal(size=D)
    return McRBMParameters(C, P, W, *biases, **{"precision": 1.2} | options)


def hidden_states(model):
    N, M = len(model.b_c), len(model.b_m)
    states = np.array(list(product([0.0, 1.0], repeat=N + M)))
    return states[:, :N], states[:, N:]


def mixture(model):
    """The model as a mixture of Gaussians, one for each hidden state: log masses, means, covs."""
    log_masses, means, covariances = [], [], []
    for h_c, h_m in zip(*hidden_states(model), strict=True):
        pooled = model.C @ np.diag(model.P @ h_c) @ model.C.T
        covariance = np.linalg.inv(model.precision * np.eye(len(model.C)) - pooled)
        shift = model.W @ h_m + model.b_v
        volume = np.linalg.slogdet(2 * np.pi * covariance)[1] + shift @ covariance @ shift
        log_masses.append(model.b_c @ h_c + model.b_m @ h_m + volume / 2)
        means.append(covariance @ shift)
        covariances.append(covariance)
    return np.array(log_masses), np.array(means), np.array(covariances)


def exact_draws(model, count, rng):
    log_masses, means, covariances = mixture(model)
    states = rng.choice(len(means), count, p=softmax(log_masses))
    noise = rng.normal(size=(count, len(model.C), 1))
    return means[states] + (np.linalg.cholesky(covariances)[states] @ noise)[..., 0]


def grid(half_width=10.0, count=301):
    """Points in a square, and the area of each."""
    line, step = np.linspace(-half_width, half_width, count, retstep=True)
    return np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2), step**2


def quadrature(model):
    """For two visible values: points, their probabilities, and log Z."""
    points, area = grid()
    log_density = -model.free_energy(points)
    return points, softmax(log_density), logsumexp(log_density) + np.log(area)


def assert_follows(draws, model):
    """Independent draws must have the model's means of several statistics, to 4.5 errors."""

    def statistics(v):
        return np.column_stack([v, v**2, v[:, 0] * v[:, 1], np.cos(2 * v), model.free_energy(v)])

    points, probabilities, _ = quadrature(model)
    seen = statistics(np.asarray(draws, float))
    errors = (seen.mean(axis=0) - probabilities @ statistics(points)) / seen.std(axis=0)
    assert abs(errors).max() * np.sqrt(len(draws)) < 4.5


def two_regimes(rng, count=600):
    """Rows whose columns rise together or against each other, which one Gaussian cannot tell."""
    along, across = rng.normal(size=count), 0.15 * rng.normal(size=count)
    sign = rng.choice([-1, 1], count)
    return np.column_stack([along + across, sign * (along - across)])


def gradient_of(function, x, step=1e-6):
    """Central differences of a number with respect to an array."""
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in nudges], x.shape) / (2 * step)
