"""Reading a model's own rows and posteriors."""

import numpy as np
from pandas.util import hash_array

from phimap.gp.model import Model
from phimap.gp.posteriors.average import AveragePosterior
from phimap.gp.posteriors.base import Posterior


def members(posterior: Posterior) -> tuple[Posterior, ...]:
    """Give the posteriors of which this is the average: itself, unless the settings were drawn."""
    return posterior.members if isinstance(posterior, AveragePosterior) else (posterior,)


def row_keys(model: Model, z: np.ndarray) -> np.ndarray:
    """Give numbers that are equal where the rows' own columns are."""
    keys = np.zeros(len(z), np.uint64)
    for column in z.T[: len(model.settings.inputs.scaling.scale)]:
        keys = hash_array(keys ^ (column + 0.0).view(np.uint64))  # adding 0 turns -0 into 0
    return keys


def original_rows(model: Model, z: np.ndarray) -> np.ndarray:
    """Undo the input map, to rounding."""
    inputs = model.settings.inputs
    d = len(inputs.scaling.scale)
    u = z[:, :d] / np.broadcast_to(inputs.stretch, inputs.width - inputs.n_carried)[:d]
    if (warp := inputs.warp) is not None:
        bent = u[:, warp.columns] * warp.scale
        inside = np.clip(bent, 0, np.log1p(warp.bend))
        along = (np.expm1(inside) + (bent - inside) * np.exp(inside)) / warp.bend
        u[:, warp.columns] = warp.start + along * warp.length
    return inputs.scaling.center + u * inputs.scaling.scale
