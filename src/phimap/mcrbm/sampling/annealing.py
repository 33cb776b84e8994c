"""Annealed importance sampling (Neal, 2001), for log Z and for samples that start from nothing.

The path runs from a Gaussian at β = 0 to the model at β = 1, mixing their energies linearly.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from phimap.compute.backend import Array, backend_of
from phimap.compute.engine import Engine
from phimap.mcrbm.model.energy import gaussian_energy
from phimap.mcrbm.sampling import hmc, jumps
from phimap.mcrbm.sampling.dynamics import PlainDynamics
from phimap.mcrbm.sampling.sampler import Sampler

N_LEAPFROG = 10
_REJECTION = 0.3
_GROUP = 64  # chains that share a stream of draws; threads take whole groups
_SETTLING_GROUP = 128
_PILOT_STEPS = 200
_LENGTHS = (250, 1000, 4000)
_MOST_WORK = 2e8  # steps times weights, in a run that nobody asked for by its length


class LogPartition(NamedTuple):
    """An estimate of log Z.

    Attributes
    ----------
    estimate : float
        From annealing towards the model. It errs low, which flatters densities.
    error : float
        The standard error of `estimate`. It cannot see a mode that no chain found.
    reverse : float
        From annealing away from the model. It errs high, so the two tend to bracket log Z.
    """

    estimate: float
    error: float
    reverse: float


class Path(NamedTuple):
    """The way from a Gaussian to a model."""

    model: PlainDynamics
    base: hmc.Target
    betas: np.ndarray
    step_sizes: np.ndarray

    def at(self, beta: float) -> hmc.Target:
        """Give the energy at one point of the path."""
        pairs = zip(self.base, self.model.target, strict=True)
        return hmc.Target(*((1 - beta) * start + beta * end for start, end in pairs))

    def slope(self, moved: hmc.Moved) -> np.ndarray:
        """Give the derivative of the chains' energy with respect to β."""
        model, base = self.model.target, self.base
        gaussian = gaussian_energy(model.precision - base.precision, model.b_v - base.b_v, moved.v)
        return backend_of(moved.v).to_numpy(moved.unit_energy + gaussian).astype(float)

    def draw_base(self, n_chains: int, rng: np.random.Generator) -> Array:
        """Draw from the Gaussian."""
        _, precision, b_v = self.base
        noise = backend_of(b_v).normal(rng, (n_chains, len(b_v)), b_v.dtype)
        return b_v / precision + noise / math.sqrt(precision)

    def base_log_partition(self) -> float:
        """Give the Gaussian's own log Z."""
        _, precision, b_v = self.base
        return 0.5 * (len(b_v) * math.log(2 * math.pi / precision) + float(b_v @ b_v) / precision)

    def with_steps(self, n_steps: int) -> "Path":
        """Give the same spacing, relatively, with another number of steps."""
        old, new = np.linspace(0, 1, len(self.betas)), np.linspace(0, 1, n_steps + 1)
        betas, sizes = (np.interp(new, old, values) for values in (self.betas, self.step_sizes))
        return self._replace(betas=betas, step_sizes=sizes)


def pilot_run(model: PlainDynamics, examples: Array | None, rng: np.random.Generator) -> Path:
    """Lay out a path by a short pilot run, so that the real runs need not adapt.

    Steps are closest where the chains' energy is most sensitive to β, which is where their weights
    would gain most variance.
    """
    base = _covering_gaussian(model, examples)
    betas = np.sin(np.linspace(0, np.pi / 2, _PILOT_STEPS + 1)) ** 4
    path = Path(model, base, betas, np.empty_like(betas))
    v, step = path.draw_base(_GROUP, rng), 0.3 / math.sqrt(base.precision)
    spreads = np.empty_like(betas)
    for i, beta in enumerate(betas.tolist()):
        moved = model.move(path.at(beta), v, hmc.draw(rng, v, step), N_LEAPFROG)
        v, step = moved.v, _retuned(step, moved)
        path.step_sizes[i], spreads[i] = step, path.slope(moved).std()
    lengths = np.concatenate([[0], np.cumsum(np.diff(betas) * (spreads[1:] + 1e-6))])
    even = np.interp(np.linspace(0, lengths[-1], len(betas)), lengths, betas)
    return path._replace(betas=even, step_sizes=np.interp(even, betas, path.step_sizes))


def _covering_gaussian(model: PlainDynamics, examples: Array | None) -> hmc.Target:
    """Fit a round Gaussian to typical rows: annealing finds only the modes that its start covers.

    With no such rows, fit the model whose mean units are fair coins and covariance units are off.
    """
    if examples is not None and len(examples) > 1:
        mean = examples.mean(axis=0)
        variance = float(((examples - mean) ** 2).mean()) or 1.0
    else:
        w = model.weights()
        reach = w.W / (2 * w.precision)
        mean = w.b_v / w.precision + reach.sum(axis=1)
        variance = float(1 / w.precision + (reach * reach).sum(axis=1).mean())
    return hmc.Target(0.0, 1 / variance, mean / variance)


def _retuned(step: float, moved: hmc.Moved) -> float:
    rejection = 1 - float(moved.accepted.sum()) / len(moved.accepted)
    return hmc.retune(step, rejection, _REJECTION, gain=1.0)


def traverse(
    path: Path, v: Array, rng: np.random.Generator, engine: Engine, label: str
) -> tuple[Array, np.ndarray]:
    """Carry chains along the path's β, in their order. Gives the chains and their log weights."""
    groups = [v[start : start + _GROUP] for start in range(0, len(v), _GROUP)]

    def run(task: tuple[Array, np.random.Generator]) -> tuple[Array, np.ndarray]:
        v, rng = task
        log_weights = np.zeros(len(v))
        changes = np.diff(path.betas, append=path.betas[-1])
        for beta, step, change in np.stack([path.betas, path.step_sizes, changes], 1).tolist():
            moved = path.model.move(path.at(beta), v, hmc.draw(rng, v, step), N_LEAPFROG)
            v = moved.v
            if change:
                log_weights -= change * path.slope(moved)
        return v, log_weights

    tasks = list(zip(groups, rng.spawn(len(groups)), strict=True))
    ends, log_weights = zip(*engine.map(run, tasks, label), strict=True)
    return backend_of(v).xp.concat(ends), np.concatenate(log_weights)


def anneal(
    path: Path, n_chains: int, rng: np.random.Generator, engine: Engine
) -> tuple[Array, np.ndarray]:
    """Run forwards. Gives the ends, resampled to follow the model, and the log weights."""
    ends, log_weights = traverse(path, path.draw_base(n_chains, rng), rng, engine, "Annealing")
    return ends[rng.choice(n_chains, n_chains, p=softmax(log_weights))], log_weights


def settle(
    path: Path,
    v: Array,
    n_moves: int,
    rng: np.random.Generator,
    engine: Engine,
    mixture: jumps.Mixture | None = None,
) -> Array:
    """Move chains under the model itself, with jumps. The first quarter adapts the step size."""
    model, backend = path.model, backend_of(v)
    sampler = Sampler("hmc", True, N_LEAPFROG, _REJECTION, hmc.JITTER)
    groups = [v[start : start + _SETTLING_GROUP] for start in range(0, len(v), _SETTLING_GROUP)]

    def run(task: tuple[Array, np.random.Generator]) -> Array:
        (v, rng), step = task, float(path.step_sizes[-1])
        for i in range(n_moves):
            if not i % jumps.INTERVAL:
                with np.errstate(over="ignore", invalid="ignore"):
                    v = jumps.jumped(mixture, model, v, rng)
            noise = tuple(map(backend.asarray, sampler.noise(rng, len(v), model)))
            v, n_accepted = sampler.move(model, v, noise, step)
            if i < n_moves // 4:
                step = hmc.retune(step, 1 - float(n_accepted) / len(v), _REJECTION, gain=1.0)
        return v

    tasks = list(zip(groups, rng.spawn(len(groups)), strict=True))
    return backend_of(v).xp.concat(list(engine.map(run, tasks, "Sampling")))


def _bracket(
    path: Path, chains: Array | None, n_chains: int, rng: np.random.Generator, engine: Engine
) -> LogPartition:
    """Estimate log Z in both directions.

    The reverse run starts from `chains`, which owe nothing to the forward run; without them, from
    where the forward run ended.
    """
    ends, forward = anneal(path, n_chains, rng, engine)
    starts = ends if chains is None else chains[np.arange(n_chains) % len(chains)]
    starts = settle(path, starts, len(path.betas) // 10 + 1, rng, engine)
    back = path._replace(betas=path.betas[::-1], step_sizes=path.step_sizes[::-1])
    _, reverse = traverse(back, starts, rng, engine, "Annealing back")
    base, count = path.base_log_partition(), math.log(n_chains)
    return LogPartition(
        estimate=float(base + logsumexp(forward) - count),
        error=float(softmax(forward).std(ddof=1) * math.sqrt(n_chains)),
        reverse=float(base - logsumexp(reverse) + count),
    )


def estimate(
    path: Path,
    chains: Array | None,
    n_steps: int | None,
    n_chains: int,
    rng: np.random.Generator,
    engine: Engine,
) -> LogPartition:
    """Estimate log Z with so many steps or, with None, with ever more until it is sure enough."""
    layout = path.model.layout
    tolerance = 0.01 * math.sqrt(layout.n_visible)
    affordable = [n for n in _LENGTHS if n * layout.size <= _MOST_WORK] or _LENGTHS[:1]
    for length in [n_steps] if n_steps else affordable:
        result = _bracket(path.with_steps(length), chains, n_chains, rng, engine)
        gap = abs(result.reverse - result.estimate)
        engine.log(f"McRBM: with {length} steps, {result}")
        if result.error <= tolerance and gap <= 4 * tolerance:
            break
    if not math.isfinite(gap):
        raise ValueError("log Z overflows float32 for these weights. Rescale the data to order 1.")
    if gap > 1:
        remedy = f"Call log_partition(n_steps={4 * length}) or more."
        if result.estimate > result.reverse:
            remedy += " If that stays so, the model has a mode far from its training chains: "
            remedy += "train with fewer mean units, or a lower learning rate."
        warnings.warn(
            f"The two estimates of log Z differ by {gap:.1f} nats, and log densities may be off by "
            f"as much. {remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result
