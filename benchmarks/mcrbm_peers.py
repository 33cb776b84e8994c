"""The default recipe's whole update, as a user of PyTorch or JAX would write it.

Both work in float32, take one gradient for each leapfrog step, and reuse the energies that come
with the gradients. Each gives a function that runs one epoch on the rows.
"""

from collections.abc import Callable
from contextlib import contextmanager

import numpy as np

N_STEPS = 20
NAMES = ("C", "P", "W", "b_c", "b_m", "b_v")


def _start(parameters, mask: np.ndarray) -> dict[str, np.ndarray]:
    weights = {name: getattr(parameters, name) for name in NAMES}
    weights["log_precision"] = np.log(parameters.precision)
    if np.array_equal(mask, np.eye(len(mask))):
        weights["P"] = weights["P"].diagonal()  # needs no matrix product
    return {name: np.array(values, np.float32) for name, values in weights.items()}


def free_energy(w, v, softplus, exp):
    """Give each row's free energy, with either library's functions."""
    squares = 0.5 * (v @ w["C"]) ** 2
    pooled = squares @ w["P"] if w["P"].ndim == 2 else squares * w["P"]
    units = softplus(pooled + w["b_c"]).sum(1) + softplus(v @ w["W"] + w["b_m"]).sum(1)
    return 0.5 * exp(w["log_precision"]) * (v * v).sum(1) - v @ w["b_v"] - units


def pytorch(
    parameters, mask: np.ndarray, rows: np.ndarray, batch_size: int, device: str = "cpu"
) -> Callable[[], float]:
    """PyTorch: autograd for both gradients, and its fused Adam."""
    import torch

    torch.manual_seed(0)
    start = _start(parameters, mask)
    w = {name: torch.tensor(a, device=device, requires_grad=True) for name, a in start.items()}
    fixed = {name: tensor.detach() for name, tensor in w.items()}  # views that follow the updates
    adam = torch.optim.Adam(w.values(), lr=0.01, betas=(0.9, 0.99), fused=True)
    allowed = torch.tensor(mask, dtype=torch.float32, device=device) if w["P"].ndim == 2 else 1.0
    rows = torch.tensor(rows, device=device)
    chains, step = rows[:batch_size].clone(), 0.1

    def energy(w, v):
        return free_energy(w, v, torch.nn.functional.softplus, torch.exp)

    @contextmanager
    def flushed():
        """Spare PyTorch slow subnormals. The switch is the thread's, so it must be put back."""
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)

    def energy_and_gradient(v):
        v = v.detach().requires_grad_()
        energies = energy(fixed, v)
        return energies.detach(), torch.autograd.grad(energies.sum(), v)[0]

    @flushed()
    def epoch() -> float:
        nonlocal chains, step
        for batch in rows[torch.randperm(len(rows), device=device)].split(batch_size):
            momentum, steps = (
                torch.randn_like(chains),
                step * (0.5 + torch.rand_like(chains[:, :1])),
            )
            v, (energies, gradient) = chains, energy_and_gradient(chains)
            before = energies + 0.5 * (momentum * momentum).sum(1)
            for i in range(N_STEPS):
                momentum = momentum.addcmul(steps, gradient, value=-1.0 if i else -0.5)
                v = v.addcmul(steps, momentum)
                energies, gradient = energy_and_gradient(v)
            momentum = momentum.addcmul(steps, gradient, value=-0.5)
            after = energies + 0.5 * (momentum * momentum).sum(1)
            accepted = torch.rand_like(after) < (before - after).exp()
            chains = torch.where(accepted[:, None], v, chains)
            step = step * 1.2 ** (accepted.float().mean() - 0.9)

            adam.zero_grad()
            (energy(w, batch).mean() - energy(w, chains).mean()).backward()
            adam.step()
            fixed["P"].clamp_(max=0).mul_(allowed)
        return float(fixed["log_precision"].exp())

    return epoch


def jax(parameters, mask: np.ndarray, rows: np.ndarray, batch_size: int) -> Callable[[], float]:
    """JAX: a whole epoch is one compiled function, with the loops inside it."""
    import jax
    import jax.numpy as jnp

    w = jax.tree.map(jnp.asarray, _start(parameters, mask))
    allowed = jnp.asarray(mask, jnp.float32) if w["P"].ndim == 2 else 1.0

    def energy(w, v):
        return free_energy(w, v, jax.nn.softplus, jnp.exp)

    def update(state, batch):
        w, mean, square, count, chains, step, key = state
        key, *keys = jax.random.split(key, 4)
        momentum = jax.random.normal(keys[0], chains.shape)
        steps = step * (0.5 + jax.random.uniform(keys[1], (batch_size, 1)))
        gradient = jax.grad(lambda v: energy(w, v).sum())

        def leap(i, point):
            v, momentum = point
            v = v + steps * momentum
            return v, momentum - jnp.where(i < N_STEPS - 1, 1.0, 0.5) * steps * gradient(v)

        before = energy(w, chains) + 0.5 * (momentum**2).sum(1)
        point = chains, momentum - 0.5 * steps * gradient(chains)
        v, momentum = jax.lax.fori_loop(0, N_STEPS, leap, point)
        after = energy(w, v) + 0.5 * (momentum**2).sum(1)
        accepted = jax.random.uniform(keys[2], (batch_size,)) < jnp.exp(before - after)
        chains = jnp.where(accepted[:, None], v, chains)
        step *= 1.2 ** (accepted.mean() - 0.9)

        g = jax.grad(lambda w: energy(w, batch).mean() - energy(w, chains).mean())(w)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, g)
        rate = 0.01 * jnp.sqrt(1 - 0.99 ** (count + 1)) / (1 - 0.9 ** (count + 1))
        w = jax.tree.map(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), w, mean, square)
        w["P"] = jnp.minimum(w["P"], 0) * allowed
        return (w, mean, square, count + 1, chains, step, key), None

    @jax.jit
    def run(state, rows):
        return jax.lax.scan(update, state, rows.reshape(-1, batch_size, rows.shape[1]))[0]

    zeros, rng = jax.tree.map(jnp.zeros_like, w), np.random.default_rng(0)
    chains = jnp.asarray(rows[:batch_size])
    state = w, zeros, zeros, jnp.float32(0), chains, jnp.float32(0.1), jax.random.key(0)

    def epoch() -> float:
        nonlocal state
        state = run(state, rng.permutation(rows))
        return float(jnp.exp(state[0]["log_precision"]))

    return epoch
