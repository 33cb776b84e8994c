"""The tuning loop: mean-field variational inference over the parameters, by Adam on blocks.

Each step scores a mirrored pair of draws from the normal approximation, one block for each. The
same steps fit its means and its deviations (Kucukelbir and others, 2017).
"""

import numpy as np

from phimap.compute.threads import worker_pool
from phimap.gp.tuning.objective import Objective, Score
from phimap.gp.tuning.parameters import Parameter

_USUAL_STEPS = 60  # If there are more, each is shorter.
_RATE, _RATE_OF_DEVIATIONS, _MOMENTA = 0.2, 0.1, (0.8, 0.95)
# The rows are cut into blocks anew under the scales so far: after so many steps, then less often.
_STEPS_A_SPLIT = 10
_AVERAGED = 0.4  # The result is the mean of this last share of the steps.
# Intervals replace the mixture of the draws by one normal, which is too wide on a dozen rows.
_NARROWER = 0.85
ROWS_FOR_FLOAT32 = 128  # Fewer rows are quick enough in float64.
# A smooth function without noise needs all its rough terms to vanish at once, and any one that
# stays hides the gain from the others. So one more parameter moves them together.
_ROUGHNESS = Parameter.of([0.0], 1.0, (-22, 5), rate=3)
# If a round lowers that parameter by this much, it has not converged, and a finer round follows.
_STILL_FALLING, _MOST_ROUNDS = 1.0, 4


def approximate(
    objective: Objective, start: np.ndarray, n_draws: int, rng: np.random.Generator, effort: float
) -> np.ndarray:
    """Give the posterior's mean, and then draws from it. `effort` is a share of the steps."""
    own, n = objective.layout.whole, objective.n_rows
    steps = objective.question.steps(n)
    rate, steps = _RATE * (_USUAL_STEPS / steps) ** 0.5, int(steps * effort)
    prior = Parameter(*map(np.append, own._replace(start=start), _ROUGHNESS))
    state = np.array([prior.start, np.log(prior.width * min(1 / 3, 4 / n**0.5))])
    for _ in range(_MOST_ROUNDS):
        before, state = state, _descend(objective, prior, state, steps, rate, rng)
        if state[0, -1] > before[0, -1] - _STILL_FALLING:
            break
        rate /= 2
    state[1] += np.log(_NARROWER)
    return _applied(own, np.vstack([state[0], _draws(state, n_draws, rng)]))


def _descend(
    objective: Objective,
    prior: Parameter,
    state: np.ndarray,
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Take Adam's steps from a state: the means, and the logarithms of the deviations."""
    own, n, engine = objective.layout.whole, objective.n_rows, objective.engine
    rates = np.array([rate * prior.rate, np.full(len(prior.rate), _RATE_OF_DEVIATIONS)])
    first, second, total = np.zeros((3, *state.shape))
    precisions = [np.float32, np.float64][n <= ROWS_FOR_FLOAT32 :]
    n_averaged, blocks = round(_AVERAGED * steps), list[np.ndarray]()

    def scored(task: tuple[np.ndarray, np.ndarray]) -> tuple[Score | None, int]:
        for i, dtype in enumerate(precisions):
            if score := objective(*task, dtype):
                return score, i
        return None, 0

    with worker_pool(min(engine.n_threads, 2) if n > ROWS_FOR_FLOAT32 else 1) as parallel_map:
        for step in engine.track(range(steps), "Tuning", steps):
            if not blocks:
                count = 2 * min(max(_STEPS_A_SPLIT, step), steps - step)
                blocks = objective.blocks(
                    _applied(own, state[0]), count, objective.question.block, rng
                )
            points = _draws(state, 2, rng)
            tasks = [(_applied(own, point), blocks.pop()) for point in points]
            results = list(parallel_map(scored, tasks))
            # Once float32 has lost too many digits, it is not tried again.
            del precisions[: max(i for _, i in results)]

            gradient = np.zeros_like(state)
            for point, (_, which), (score, _) in zip(points, tasks, results, strict=True):
                slope = prior.prior_gradient(point)
                if score:
                    objective.remember(which, score)
                    weight = objective.power * n / len(which)
                    slope += np.append(score.gradient, score.gradient @ own.rough) * weight
                gradient += slope / 2, (slope * (point - state[0]) - 1) / 2
            first += (1 - _MOMENTA[0]) * (gradient - first)
            second += (1 - _MOMENTA[1]) * (gradient**2 - second)
            unbiased = 1 - np.array(_MOMENTA) ** (step + 1)
            move = first / unbiased[0] / (np.sqrt(second / unbiased[1]) + 1e-8)
            state = state - rates * min(1, (step + 1) / 3, 1.6 - 1.5 * step / steps) * move
            state[0] = state[0].clip(prior.low, prior.high)
            total += state * (step >= steps - n_averaged)
    return total / n_averaged


def _applied(own: Parameter, x: np.ndarray) -> np.ndarray:
    """Share out the last value, which is the roughness, among the objective's own parameters."""
    return np.clip(x[..., :-1] + own.rough * x[..., -1:], own.low, own.high)


def _draws(state: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw in mirrored pairs."""
    normal = rng.standard_normal((count // 2, 1, state.shape[1])) * [[1], [-1]]
    return state[0] + np.exp(state[1]) * normal.reshape(-1, state.shape[1])
