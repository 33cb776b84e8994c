"""Reading a model's own rows."""

import numpy as np
from scipy.spatial import KDTree

from phimap.gp.model import Model
from phimap.gp.rows import hash_rows


def row_keys(model: Model, z: np.ndarray) -> np.ndarray:
    """Give numbers that are equal where the rows' own columns are."""
    return hash_rows([z[:, : len(model.settings.inputs.scaling.scale)]])


def query_keys(model: Model, z: np.ndarray) -> np.ndarray:
    """Give the keys of rows that the model may hold.

    Another processor rounds a logarithm differently, so stored rows are matched to rounding.
    """
    if not (model.settings.inputs.warp or model.settings.inputs.ranks) or not len(model.rows):
        return row_keys(model, z)
    stored, d = model.rows.whole().z, len(model.settings.inputs.scaling.scale)
    reach = 1e-13 * np.abs(stored[:, :d]).max()
    nearest = KDTree(stored[:, :d]).query(z[:, :d], p=np.inf, distance_upper_bound=reach)[1]
    found = stored.take(nearest, axis=0, mode="clip")
    is_same = np.isclose(found[:, :d], z[:, :d], rtol=1e-13, atol=1e-15).all(axis=1)
    return row_keys(model, np.where(is_same[:, None], found, z))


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
    if inputs.ranks is not None:
        u = inputs.ranks.undone(u)
    X = inputs.scaling.center + u * inputs.scaling.scale
    if (place := inputs.place) is not None and place.frame is not None:
        X[:, place.columns[:2]] = place.degrees(z[:, d + inputs.n_combined :][:, : len(place.axes)])
    return X
