"""From the estimator's arguments, checked and with every "auto" settled, to a start of training."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from phimap.compute.arguments import check_choice, check_count, check_number
from phimap.mcrbm.legacy import preprocessing as lab_preprocessing
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.layout import Layout
from phimap.mcrbm.model.pooling import pooling_of
from phimap.mcrbm.model.preprocessing import Preprocessing, bounds_of, whitening
from phimap.mcrbm.sampling.jumps import MOST_DIRECTIONS, Mixture
from phimap.mcrbm.sampling.sampler import Sampler
from phimap.mcrbm.training.epochs import State
from phimap.mcrbm.training.natural import Natural
from phimap.mcrbm.training.recipes import Adam, Recipe, Recipe2010

_AUTO = ("auto",)
_RECIPES: dict[str, type[Recipe]] = {"natural": Natural, "adam": Adam, "2010": Recipe2010}
# The cost of natural gradients grows with the cube of the weights.
_USUAL_NATURAL_SIZE, _LARGEST_NATURAL_SIZE = 2000, 10_000


def check(rbm: Any) -> None:
    """Refuse arguments that are wrong whatever the data."""
    for name in ("n_factors", "n_covariance_units", "n_mean_units", "max_iter"):
        check_count(name, getattr(rbm, name), 0, _AUTO)
    for name in ("n_components", "n_leapfrog_steps"):
        check_count(name, getattr(rbm, name), 1, _AUTO)
    for name, least in dict(batch_size=1, l1_start=0, pooling_start=0).items():
        check_count(name, getattr(rbm, name), least)
    for name in ("whiten", "persistent", "warm_start"):
        check_choice(name, getattr(rbm, name), (True, False))
    check_choice("normalize", rbm.normalize, ("auto", True, False))
    check_choice("recipe", rbm.recipe, (*_AUTO, *_RECIPES))
    check_choice("sampler", rbm.sampler, ("hmc", "gibbs"))
    check_number("target_rejection", rbm.target_rejection, 0, 1)
    check_number("l1_penalty", rbm.l1_penalty, 0, closed=True)
    if not _is_auto(rbm.learning_rate):
        check_number("learning_rate", rbm.learning_rate, 0)
    if rbm.preprocessing is not None:
        lab_preprocessing.check_flags(rbm.preprocessing)
    if not rbm.whiten and not _is_auto(rbm.n_components):
        raise ValueError("n_components chooses among whitened directions, so it needs whiten=True.")
    if rbm.sampler == "gibbs" and _normalizes(rbm):
        raise ValueError(
            "sampler='gibbs' needs normalize=False: with normalisation p(v | h) is not Gaussian. "
            "Turn it off, or use sampler='hmc'."
        )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _or(value: Any, automatic: Any) -> Any:
    return automatic if _is_auto(value) else value


def _normalizes(rbm: Any) -> bool:
    return bool(_or(rbm.normalize, rbm.recipe == "2010"))


def preprocessing_for(rbm: Any, X: np.ndarray) -> Preprocessing:
    """Fit the older codes' preprocessing, then the whitening, as far as they are asked for."""
    if (is_empty := (gaps := np.isnan(X)).all(axis=0)).any():
        raise ValueError(f"Column {is_empty.argmax()} of X has nothing but NaN. Leave it out.")
    if not rbm.preprocessing:
        own = whitening(X, rbm.n_components) if rbm.whiten else Preprocessing.identity(X.shape[1])
        return replace(own, bounds=bounds_of(X))
    if gaps.any():
        raise ValueError(
            "The older codes' preprocessing takes no NaN. Fill the gaps, or leave it out."
        )
    first = lab_preprocessing.fit(rbm.preprocessing, X)
    return first.then(whitening(first.apply(X), rbm.n_components)) if rbm.whiten else first


def few_mean_units(n_rows: int, D: int) -> int:
    """Give the least that "auto" stands for."""
    return min(max(D * D // 4, 7), 64, max(n_rows // 4, 2))


def _sizes(rbm: Any, kind: type[Recipe], n_rows: int, D: int) -> tuple[int, int, int]:
    """Give F, N and M: more with more directions to describe, as far as the rows support them."""
    most = max(n_rows // 4, 2)
    F, N = rbm.n_factors, rbm.n_covariance_units
    # Take more than twice as many factors as directions only if each weight then has 8 rows.
    plenty = min(8 * D, n_rows // (8 * D)) if kind is Adam else 0
    usual = min(max(2 * D, 10, plenty), 512, most)
    if np.ndim(rbm.pooling) == 2:
        F, N = _or(F, np.shape(rbm.pooling)[0]), _or(N, np.shape(rbm.pooling)[1])
    elif isinstance(rbm.pooling, str) and rbm.pooling == "topographic":
        N = _or(N, math.ceil(math.sqrt(usual) / 2) ** 2 if _is_auto(F) else F // 4)
        F = _or(F, 4 * N)
    else:
        N = _or(N, _or(F, usual))
        F = _or(F, N)
    # With few mean units, Adam can stall at a model no better than one Gaussian.
    many = min(32, (n_rows - 96) // 10) if issubclass(kind, Adam) else 0
    M = _or(rbm.n_mean_units, max(few_mean_units(n_rows, D), many))
    if N + M == 0 or (N and not F):
        raise ValueError(
            f"A model needs at least one hidden unit, and covariance units need factors, but "
            f"n_factors={F}, n_covariance_units={N} and n_mean_units={M}. Raise one of them."
        )
    return int(F), int(N), int(M)


def count_epochs(rbm: Any, recipe: Recipe, n_rows: int) -> int:
    """Give `max_iter`. By default the number of updates grows with the root of the rows."""
    # Few rows are blurred afresh in each epoch, so they stand for more.
    n_seen = max(n_rows, min(10 * n_rows, 1000)) if isinstance(recipe, Adam) else n_rows
    n_updates = min(recipe.updates_per_root_row * math.sqrt(n_seen), recipe.most_updates)
    return int(_or(rbm.max_iter, math.ceil(n_updates / math.ceil(n_rows / rbm.batch_size))))


def sampler_for(rbm: Any, recipe: Recipe) -> Sampler:
    """Gather the sampler's settings."""
    n_steps = _or(rbm.n_leapfrog_steps, recipe.default_leapfrog_steps)
    return Sampler(rbm.sampler, rbm.persistent, n_steps, rbm.target_rejection, recipe.jitter)


def _recipe(
    rbm: Any, D: int, sizes: Callable[[type[Recipe]], tuple[int, ...]], nonzero: Any = False
) -> tuple[Recipe, np.ndarray]:
    """Give the recipe and the first P. `sizes` gives F, N and M for a kind of recipe."""

    def made(kind: type[Recipe]) -> tuple[Recipe, np.ndarray]:
        F, N, M = sizes(kind)
        P, mask = pooling_of(_or(rbm.pooling, kind.default_pooling), F, N)
        rate = float(_or(rbm.learning_rate, kind.rate_for(F)))
        schedule = rbm.batch_size, float(rbm.l1_penalty), rbm.l1_start, rbm.pooling_start
        return kind(Layout(D, M, mask | nonzero, _normalizes(rbm)), rate, *schedule), P

    recipe, P = made(_RECIPES[_or(rbm.recipe, "natural")])
    size = recipe.layout.size
    if _is_auto(rbm.recipe):
        # A given learning rate is meant for Adam. Natural gradients need the likelihood's own
        # gradient, which an L1 penalty or chains that are not persistent do not give.
        is_plain = _is_auto(rbm.learning_rate) and not rbm.l1_penalty and rbm.persistent
        if not (is_plain and size <= _USUAL_NATURAL_SIZE and D <= MOST_DIRECTIONS):
            return made(Adam)
    elif rbm.recipe == "natural" and (size > _LARGEST_NATURAL_SIZE or D > MOST_DIRECTIONS):
        raise ValueError(
            f"recipe='natural' takes at most {_LARGEST_NATURAL_SIZE:,} weights and "
            f"{MOST_DIRECTIONS} directions, not {size:,} and {D}. Use recipe='adam'."
        )
    return recipe, P


def _first_state(
    rbm: Any, recipe: Recipe, w: Weights, accumulators: np.ndarray, chains: np.ndarray
) -> State:
    vector = recipe.layout.pack(w)
    return State(vector, accumulators, chains, recipe.first_step, rbm.target_rejection)


def _with_mixture(state: State, recipe: Recipe, rows: np.ndarray, seed: int) -> State:
    if state.mixture is not None or not recipe.jumps or rows.shape[1] > MOST_DIRECTIONS:
        return state
    return replace(state, mixture=Mixture.covering(rows, np.random.default_rng([seed, 0, 2])))


def begin(rbm: Any, rows: np.ndarray, n_rows: int, seed: int) -> tuple[Recipe, State]:
    """Draw the first weights, and start the chains at random rows."""
    rng, D = np.random.default_rng(seed), rows.shape[1]
    recipe, P = _recipe(rbm, D, lambda kind: _sizes(rbm, kind, n_rows, D))
    w, accumulators = recipe.start(P, rows, rng)
    chains = rows[rng.integers(len(rows), size=recipe.n_chains)]
    state = _first_state(rbm, recipe, w, accumulators, chains)
    return recipe, _with_mixture(state, recipe, rows, seed)


def resume(
    rbm: Any, w: Weights, state: State | None, rows: np.ndarray, seed: int
) -> tuple[Recipe, State]:
    """Go on from fitted weights. Imported ones have no state yet."""
    fitted = {
        "n_factors": len(w.P),
        "n_covariance_units": len(w.b_c),
        "n_mean_units": len(w.b_m),
        "normalize": w.normalize,
    }
    for name, value in fitted.items():
        asked = _normalizes(rbm) if name == "normalize" else _or(getattr(rbm, name), value)
        if asked != value:
            raise ValueError(
                f"Training cannot go on with {name}={asked!r} from a model that has {value!r}. "
                "Set it back, or start anew with fit and warm_start=False."
            )
    recipe, _ = _recipe(rbm, len(w.C), lambda kind: (*w.P.shape, len(w.b_m)), nonzero=w.P != 0)
    if state is None:
        chains = rows[np.random.default_rng(seed).integers(len(rows), size=recipe.n_chains)]
        state = _first_state(rbm, recipe, w, recipe.accumulators_for(w), chains)
        state = replace(state, epoch=rbm.n_iter_)
    if not recipe.takes(state.accumulators):  # another recipe or pooling
        state = replace(state, accumulators=recipe.accumulators_for(w), n_updates=0)
    return recipe, _with_mixture(replace(state, vector=recipe.layout.pack(w)), recipe, rows, seed)
