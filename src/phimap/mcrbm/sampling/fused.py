"""Fused CPU kernels for an HMC trajectory and for the gradient of the weights.

Sixteen chains share a tile (see `phimap.compute.lanes`) that holds every quantity of the model,
each in its own block of rows. C, P, W, their transposes and the hidden biases are then blocks of
one sparse matrix that acts on the tile, and a whole trajectory stays in the cache. Chains never
mix, so how they are shared among threads cannot change a bit of the result.
"""

from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from phimap.compute.blas import gemm
from phimap.compute.jit import exp, fused
from phimap.compute.lanes import (
    LANES,
    PANEL,
    Panels,
    empty_tile,
    larger,
    load,
    log,
    multiply,
    spread,
    sqrt,
    store,
    total,
)
from phimap.mcrbm.model.energy import NORM_FLOOR
from phimap.mcrbm.model.layout import Layout

# The first rows of a tile hold one number for each chain.
ONE, SHRINK, STEP, UNITS, HAMILTONIAN, SCALE = range(6)


class Offsets(NamedTuple):
    """The model's sizes, and the row of a tile at which each quantity starts."""

    D: int
    F: int
    N: int
    M: int
    v: int
    momentum: int
    u: int  # v as the factors see it; the same rows as v without normalisation
    squares: int  # ½ (Cᵀu)²
    responses: int  # Cᵀu
    input_m: int
    input_c: int
    h_m: int
    h_c: int
    pooled: int  # P h_c, then times the responses
    force_c: int  # C pooled
    force_m: int  # W h_m
    end: int


class Wiring(NamedTuple):
    """How a layout's vector of weights is wired to the rows of a tile."""

    offsets: Offsets
    panels: Panels
    pairs: np.ndarray  # for P's entries and the biases, the two rows whose product is the gradient


@lru_cache(maxsize=2)
def wiring_of(layout: Layout) -> Wiring:
    """Wire a layout. Recent ones are remembered, for the sake of ``partial_fit``."""
    (F, N), D, M = layout.mask.shape, layout.n_visible, layout.n_mean
    heights = [SCALE + 1, D, D, D, F, F, M, N, M, N, F, D, D]
    at = Offsets(D, F, N, M, *accumulate(-(-height // PANEL) * PANEL for height in heights))
    at = at if layout.normalize else at._replace(u=at.v)
    c_row, c_column = np.indices((D, F)).reshape(2, -1)
    p_row, p_column = layout.support
    w_row, w_column = np.indices((D, M)).reshape(2, -1)

    def join(C: Any, P: Any, W: Any, *biases: Any) -> np.ndarray:
        return np.concatenate([C, W, P, *biases])

    # In the order of the vector: going up, each weight reads one row and adds to another.
    n, m, d = np.arange(N), np.arange(M), np.arange(D)
    reads = join(at.u + c_row, at.squares + p_row, at.v + w_row, np.full(N + M + D, ONE))
    above = at.responses + c_column, at.input_c + p_column, at.input_m + w_column
    adds = join(*above, at.input_c + n, at.input_m + m)
    # Coming down, the matrices act transposed.
    returning = at.pooled + c_column, at.h_c + p_column, at.h_m + w_column
    reads_down = join(*returning)
    adds_down = join(at.force_c + c_row, at.pooled + p_row, at.force_m + w_row)
    panels = Panels.of(
        at.end,
        np.concatenate([adds, adds_down]),
        np.concatenate([reads[: len(adds)], reads_down]),
        np.concatenate([np.arange(len(adds)), np.arange(len(adds_down))]),
    )
    partners = join(*returning, at.h_c + n, at.h_m + m, at.momentum + d)
    return Wiring(at, panels, np.stack([reads, partners], axis=1)[D * (F + M) :].astype(np.int32))


@fused
def _dot(tile: Any, a: int, b: int, length: int) -> Any:
    result = spread(0)
    for i in range(length):
        result += load(tile, a + i) * load(tile, b + i)
    return result


@fused
def _sigmoid(inputs: Any, out: Any) -> None:
    one, most = np.float32(1), np.float32(40)
    for i in range(len(inputs)):
        # The limit keeps later products clear of subnormal numbers, which are slow.
        out[i] = one / (one + exp(min(-inputs[i], most)))


@fused
def _activate(at: Offsets, starts: Any, columns: Any, entries: Any, tile: Any) -> None:
    """From v, fill in everything up to the units' probabilities and the pooled responses."""
    if at.u != at.v:
        shrink = 1 / sqrt(_dot(tile, at.v, at.v, at.D) / at.D + NORM_FLOOR)
        store(tile, SHRINK, shrink)
        for i in range(at.D):
            store(tile, at.u + i, shrink * load(tile, at.v + i))
    multiply(starts, columns, entries, tile, at.responses, at.input_c)
    for i in range(at.F):
        response = load(tile, at.responses + i)
        store(tile, at.squares + i, 0.5 * response * response)
    multiply(starts, columns, entries, tile, at.input_c, at.h_m)
    flat = tile.ravel()
    _sigmoid(flat[at.input_m * LANES : at.h_m * LANES], flat[at.h_m * LANES :])
    multiply(starts, columns, entries, tile, at.pooled, at.force_c)
    for i in range(at.F):
        store(tile, at.pooled + i, load(tile, at.pooled + i) * load(tile, at.responses + i))


@fused
def _softplus_sum(tile: Any, inputs: int, probabilities: int, length: int) -> Any:
    # softplus(x) = max(x, 0) - log max(h, 1 - h), and one logarithm serves 64 such factors.
    result = spread(0)
    for start in range(0, length, 64):
        linear, product = spread(0), spread(1)
        for i in range(start, min(start + 64, length)):
            h = load(tile, probabilities + i)
            linear += larger(load(tile, inputs + i), 0)
            product *= larger(h, 1 - h)
        result += linear - log(product)
    return result


@fused
def _potential(at: Offsets, tile: Any, strength: float, precision: float, b_v: Any) -> Any:
    """Give the target's energy after `_activate`, and leave the units' share in the tile."""
    units = 0 - _softplus_sum(tile, at.input_c, at.h_c, at.N)
    units -= _softplus_sum(tile, at.input_m, at.h_m, at.M)
    store(tile, UNITS, units)
    result = strength * units
    for i in range(at.D):
        v = load(tile, at.v + i)
        result += (0.5 * precision * v - b_v[i]) * v
    return result


@fused
def _place(rows: Any, first: int, tile: Any, start: int) -> int:
    """Copy up to `LANES` rows into the lanes, clear the others, and say how many there were."""
    count = min(LANES, len(rows) - first)
    for i in range(rows.shape[1]):
        store(tile, start + i, spread(0))
    for lane in range(count):
        for i in range(rows.shape[1]):
            tile[np.uint64(start + i), lane] = rows[np.uint64(first + lane), i]
    store(tile, ONE, spread(1))
    return count


@fused
def unit_energies(offsets: tuple[int, ...], matrix: tuple[Any, Any, Any], b_v: Any, v: Any) -> Any:
    """Give the rows' `unit_energy`."""
    at = Offsets(*offsets)
    starts, columns, entries = matrix
    tile, out = empty_tile(at.end), np.empty(len(v), np.float32)
    for first in range(0, len(v), LANES):
        count = _place(v, first, tile, at.v)
        _activate(at, starts, columns, entries, tile)
        _potential(at, tile, 1.0, 0.0, b_v)
        for lane in range(count):
            out[first + lane] = tile[UNITS, lane]
    return out


@fused
def trajectories(
    offsets: tuple[int, ...],
    matrix: tuple[Any, Any, Any],
    target: tuple[float, float, Any],
    v: Any,
    draws: tuple[Any, Any, Any],
    n_steps: int,
    out: tuple[Any, Any, Any],
) -> None:
    """Do what `hmc.move` does, and write the fields of its result to `out`."""
    at = Offsets(*offsets)
    starts, columns, entries = matrix
    strength, precision, b_v = target
    momenta, steps, chance = draws
    moved, accepted, units = out
    tile = empty_tile(at.end)
    before = np.empty(LANES, np.float32)
    for first in range(0, len(v), LANES):
        count = _place(v, first, tile, at.v)
        _place(momenta, first, tile, at.momentum)
        for lane in range(LANES):
            tile[STEP, lane] = steps[first + lane] if lane < count else 0
        step = load(tile, STEP)

        for done in range(n_steps + 1):
            _activate(at, starts, columns, entries, tile)
            multiply(starts, columns, entries, tile, at.force_c, at.end)
            if at.u != at.v:
                shrink, along = load(tile, SHRINK), _dot(tile, at.force_c, at.u, at.D) / at.D
                for i in range(at.D):
                    across = load(tile, at.force_c + i) - along * load(tile, at.u + i)
                    store(tile, at.force_c + i, shrink * across)
            if done == 0:
                kinetic = 0.5 * _dot(tile, at.momentum, at.momentum, at.D)
                store(tile, HAMILTONIAN, kinetic + _potential(at, tile, strength, precision, b_v))
                for lane in range(count):
                    before[lane], units[first + lane] = tile[HAMILTONIAN, lane], tile[UNITS, lane]
            kick = step if 0 < done < n_steps else 0.5 * step
            for i in range(at.D):
                here = load(tile, at.v + i)
                force = strength * (load(tile, at.force_c + i) + load(tile, at.force_m + i))
                momentum = load(tile, at.momentum + i) + kick * (force + b_v[i] - precision * here)
                store(tile, at.momentum + i, momentum)
                if done < n_steps:
                    store(tile, at.v + i, here + step * momentum)

        kinetic = 0.5 * _dot(tile, at.momentum, at.momentum, at.D)
        store(tile, HAMILTONIAN, kinetic + _potential(at, tile, strength, precision, b_v))
        for lane in range(count):
            chain, after = first + lane, tile[HAMILTONIAN, lane]
            accept = np.isfinite(after) and chance[chain] < exp(before[lane] - after)
            accepted[chain] = accept
            if accept:
                units[chain] = tile[UNITS, lane]
            for i in range(at.D):
                moved[chain, i] = tile[at.v + i, lane] if accept else v[chain, i]


@fused
def contrast(
    offsets: tuple[int, ...],
    matrix: tuple[Any, Any, Any],
    pairs: Any,
    target: tuple[float, float, Any],
    phases: tuple[Any, Any],
    scales: tuple[float, float],
    out: Any,
) -> tuple[float, float]:
    """Write the sum of two sets of rows' `weight_force`, each times its scale, to `out`.

    Gives each set's summed free energy.
    """
    at = Offsets(*offsets)
    starts, columns, entries = matrix
    strength, precision, b_v = target
    n_tiles = -(-len(phases[0]) // LANES) - (-len(phases[1]) // LANES)
    tile = empty_tile(at.end)
    tile[:] = 0
    # The tiles side by side: row i of tile j is row i·stride + j here. An even stride would
    # put a tile's rows in the same few sets of the cache.
    stride = n_tiles | 1
    tiles = empty_tile(at.force_c * stride)
    energies = np.zeros(2)
    square, j = spread(0), 0
    for phase in range(2):
        for first in range(0, len(phases[phase]), LANES):
            count = _place(phases[phase], first, tile, at.v)
            _activate(at, starts, columns, entries, tile)
            store(tile, HAMILTONIAN, _potential(at, tile, strength, precision, b_v))
            store(tile, SCALE, spread(0))
            for lane in range(count):
                tile[SCALE, lane] = scales[phase]
                energies[phase] += tile[HAMILTONIAN, lane]
            scale = load(tile, SCALE)
            square += scale * _dot(tile, at.v, at.v, at.D)
            store(tiles, ONE * stride + j, spread(1))
            for i in range(at.v, at.responses):
                store(tiles, i * stride + j, load(tile, i))
            # Weigh the second row of every product. For b_v that is a copy of v, in idle rows.
            for i in range(at.h_m, at.force_c):
                store(tiles, i * stride + j, scale * load(tile, i))
            for i in range(at.D):
                store(tiles, (at.momentum + i) * stride + j, scale * load(tile, at.v + i))
            j += 1

    wide = tiles.reshape(at.force_c, stride * LANES)[:, : n_tiles * LANES]
    end = at.D * (at.F + at.M)
    C, W = out[: at.D * at.F].reshape(at.D, at.F), out[at.D * at.F : end].reshape(at.D, at.M)
    gemm(1.0, wide[at.u : at.u + at.D], False, wide[at.pooled :][: at.F], True, 0.0, C)
    gemm(1.0, wide[at.v : at.v + at.D], False, wide[at.h_m :][: at.M], True, 0.0, W)
    for i in range(len(pairs)):
        out[end + i] = total(_dot(tiles, pairs[i, 0] * stride, pairs[i, 1] * stride, n_tiles))
    out[-1] = -0.5 * total(square)
    return energies[0], energies[1]
