"""Telling when training has diverged."""

import math

import numpy as np

from phimap.mcrbm.model.energy import Weights, free_energy

_N_COMPARED = 64


def is_sound(energy: float, precision: float) -> bool:
    """Say whether training can go on from a summed free energy and a λ."""
    return math.isfinite(energy) and 1e-12 < precision < 1e12


def symptom_of(w: Weights, rows: np.ndarray, chains: np.ndarray) -> str | None:
    """Say what shows that weights are ruined, though their last update began well.

    In a model of the data, rows and chains have about the same free energy.
    """
    if not all(np.isfinite(part).all() for part in w):
        return "some weights overflowed"
    some = rows[:: -(-len(rows) // _N_COMPARED)]
    with np.errstate(all="ignore"):
        energies = (float(np.median(free_energy(w, v))) for v in (some, chains[:_N_COMPARED]))
        gap, size = abs(next(energies) - next(energies)), np.median((some * some + 1).sum(axis=1))
    if gap < 100 + 20 * size * min(max(float(w.precision), 1), 10):
        return None
    return f"rows and chains differ by {gap:.3g} in free energy"


def diverged(epoch: int, symptom: str, learning_rate: float) -> FloatingPointError:
    """Give the error to raise."""
    return FloatingPointError(
        f"Training diverged in epoch {epoch}: {symptom}. The learning rate "
        f"({learning_rate:g}) is too high for this data. Lower learning_rate; with "
        "whiten=False, also check that the values of X are of order 1."
    )
