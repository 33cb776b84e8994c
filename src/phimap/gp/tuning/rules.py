"""Finding rules: small trees propose them, and the model's own likelihood picks a few.

A rule is made from the targets, so it must gain more than the best of all that the trees looked
through would by chance. Then its share of the fitted noise is too small to need cross-fitting.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from phimap.compute.backend import NUMPY
from phimap.features.parts.rules import Rules
from phimap.gp.tuning.samples import Sample, Trial

# More trees, leaves and steps find rarer rules. The time grows with the square of the rules'
# number.
_N_TREES, _N_LEAVES, _MOST_STEPS, _MOST_RULES = 8, 12, 4, 48
_LEARNING_RATE = 0.5
_FEWEST_ROWS = 15  # in a leaf. Fewer would chase the targets' outliers.
_SOFTNESS = 0.01  # a step's width, as a share of the rows

Step = tuple[int, float, int]  # a column, a threshold, and 1 for above it or -1 for below


def find_rules(sample: Sample, best: Trial) -> Rules | None:
    """Give the rules that gain more than they would by chance, if any do."""
    if len(rows := sample.rows) < 10 * _FEWEST_ROWS or not best.score.left_out:
        return None
    candidate, backend = best.candidate, sample.problem.engine.backend
    u, blocks = candidate.inputs(rows.X)[:, : rows.X.shape[1]], sample.blocks(candidate)
    Y, own_noise = backend.all_to_numpy(blocks.rows.Y, blocks.noises(candidate.noise))
    mean, variance = best.score.left_out
    errors, precisions = (Y - mean).reshape(rows.Y.shape), 1 / (own_noise + variance).ravel()
    engine, targets = sample.problem.engine, [(rows.Y, rows.weights), (errors, precisions)]
    paths = set().union(*engine.map(lambda each: [*_grow(u, *each)], targets))
    if not paths:
        return None
    rules = _as_part(sorted(paths), u)
    n_steps = np.isfinite(rules.places).sum(axis=1)
    chance = 3 + 0.6 * n_steps * np.log(10 * u.shape[1]) + (Y.shape[2] - 1)

    def whitened(which: slice) -> np.ndarray:
        lower = blocks.factors(candidate.covariance(), candidate.noise, which)
        return backend.to_numpy(backend.solve_lower(lower, columns[which]))

    proposed = backend.asarray((features := rules(u)).reshape(*sample.members.shape, -1))
    parts = blocks.rows.Y[..., :0]
    if blocks.features is not None:
        parts = blocks.features * backend.asarray(candidate.part_deviations())
    columns = backend.xp.concat([parts, blocks.rows.Y, proposed], axis=2)
    each = np.concatenate(list(engine.map(whitened, blocks.stacks(engine))))
    gram = _given_first(NUMPY.gram(each.reshape(len(u), -1)), parts.shape[2])
    variances = best.score.variances if sample.problem.rescale else np.ones(Y.shape[2])
    # Where the errors are larger than the model thinks, so is what chance gains (White, 1980).
    squares, sizes = (
        (errors**2 / variances).mean(axis=1) * precisions,
        features**2 * precisions[:, None],
    )
    chance *= np.maximum(squares @ sizes / (sizes.sum(axis=0) + 1e-300), 1)
    if not len(chosen := _select(gram, variances, chance)):
        return None
    own = {name: each[chosen] for name, each in vars(rules).items() if name != "height"}
    picked = replace(rules, **own)
    return replace(picked, height=picked(u).var(axis=0).sum() ** -0.5)


def _grow(u: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[Step, ...]]:
    """Yield the path to every node of some boosted trees."""
    from sklearn.tree import DecisionTreeRegressor  # slow to import, and few rows never need it

    sizes = {
        "max_leaf_nodes": _N_LEAVES,
        "max_depth": _MOST_STEPS,
        "min_samples_leaf": _FEWEST_ROWS,
    }
    rows = np.array(u, np.float32)
    for _ in range(_N_TREES):
        tree = DecisionTreeRegressor(random_state=0, **sizes)
        tree.fit(rows, Y, weights, check_input=False)
        Y = Y - _LEARNING_RATE * tree.predict(rows, check_input=False).reshape(Y.shape)
        yield from _paths(tree.tree_, 0, ())


def _paths(tree: Any, node: int, path: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    for side, child in ((-1, tree.children_left[node]), (1, tree.children_right[node])):
        if child >= 0:
            longer = (*path, (tree.feature[node], tree.threshold[node], side))
            if path or side > 0:  # the two sides of one step say the same
                yield tuple(sorted(longer))
            yield from _paths(tree, child, longer)


def _as_part(paths: list[tuple[Step, ...]], u: np.ndarray) -> Rules:
    """Put each step midway between two values, and spread it over a few rows on each side."""
    shape, ordered = (len(paths), _MOST_STEPS), np.sort(u, axis=0)
    used, places, widths = np.zeros(shape, np.intp), np.full(shape, -np.inf), np.ones(shape)
    for i, path in enumerate(paths):
        for j, (column, threshold, side) in enumerate(path):
            values = ordered[:, column]
            at, reach = np.searchsorted(values, threshold), int(_SOFTNESS * len(u))
            low, below, above, high = values.take(
                [at - 1 - reach, at - 1, at, at + reach], mode="clip"
            )
            width = max((above - below) / 8, min(below - low, high - above), 1e-9)
            used[i, j], places[i, j], widths[i, j] = column, (below + above) / 2, side * width
    rules = Rules(used, places, widths, np.zeros(len(paths)), 1.0)
    return replace(rules, center=rules(u[:: -(-len(u) // 1000)]).mean(axis=0))


def _given_first(gram: np.ndarray, n: int) -> np.ndarray:
    """Give the other columns' inner products once the first n have standard normal weights."""
    half = NUMPY.solve_lower(NUMPY.cholesky(gram[:n, :n] + np.eye(n)), gram[:n, n:])
    return gram[n:, n:] - half.T @ half


def _select(gram: np.ndarray, variances: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Take rules in turn while the best gains more than by chance. The targets come first."""
    t, chosen = len(variances), []
    least = 1e-3 * gram.diagonal()[t:] + 1e-300  # a rule that the others explain adds only rounding
    for _ in range(_MOST_RULES):
        gains = (1 / variances) @ gram[:t, t:] ** 2 / (2 * (gram.diagonal()[t:] + least)) - chance
        if not gains[best := np.argmax(gains)] > 0:
            break
        chosen.append(best)
        gram = gram - np.outer(gram[t + best], gram[t + best]) / gram[t + best, t + best]
    return np.array(chosen, np.intp)
