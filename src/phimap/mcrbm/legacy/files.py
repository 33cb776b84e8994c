"""The settings, weights and inference of the older Python 2 and cudamat codes."""

import configparser
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io

from phimap.data.atomic import File, replacing
from phimap.mcrbm.legacy import preprocessing as lab_preprocessing
from phimap.mcrbm.model import energy
from phimap.mcrbm.model.energy import Weights
from phimap.mcrbm.model.parameters import McRBMParameters
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.tables.readers.arrays import load_arrays

# Each is the name of C, -P, W, b_c, b_m and b_v.
_NAMINGS = (
    ("VF", "FH", "w_mean", "bias_cov", "bias_mean", "bias_vis"),
    ("VF", "FH", "W", "hb_cov", "hb_mean", "vb"),
)
_SETTINGS: dict[str, tuple[str, type]] = {
    "num_epochs": ("max_iter", int),
    "batch_size": ("batch_size", int),
    "startFH": ("pooling_start", int),
    "startwd": ("l1_start", int),
    "doPCD": ("persistent", bool),
    "num_fac": ("n_factors", int),
    "num_hid_cov": ("n_covariance_units", int),
    "num_hid_mean": ("n_mean_units", int),
    "apply_mask": ("pooling", bool),
    "epsilon": ("learning_rate", float),
    "weightcost_final": ("l1_penalty", float),
    "hmc_step_nr": ("n_leapfrog_steps", int),
    "hmc_target_ave_rej": ("target_rejection", float),
}
# These say where files lie and what to print, and have no bearing on the model.
_IGNORED = {"verbose", "data_file_name", "dsetdir", "dsetname", "expsdir", "expid", "statesfile"}
_IGNORED |= {"modeldirname", "modelname", "nprandseed", "nprandstate"}


def read_settings(path: File) -> dict[str, Any]:
    """Give the estimator's arguments for an ``input_configuration`` file."""
    values = _read_ini(path, {name: kind for name, (_, kind) in _SETTINGS.items()})
    missing = [name for name in _SETTINGS if name not in values]
    if missing:
        raise ValueError(f"{path} lacks the setting {', '.join(missing)}. Add it.")
    arguments = {_SETTINGS[name][0]: value for name, value in values.items()}
    arguments["pooling"] = "topographic" if arguments["pooling"] else "full"
    # Those codes count epochs from 0, and wait until the count is past the setting.
    for name in ("pooling_start", "l1_start"):
        arguments[name] = max(arguments[name] + 1, 0)
    return arguments | {"recipe": "2010", "normalize": True, "whiten": False}


def read_flags(source: File | Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Give the preprocessing flags of an ``exp_details`` file; with none, warn."""
    if source is None:
        warnings.warn(
            "No preprocessing was given, so X must be prepared already, as the older code "
            "prepared it. Pass its exp_details file as preprocessing=, or {} if X is prepared.",
            stacklevel=3,
        )
        return None
    kinds: dict[str, type] = dict.fromkeys(lab_preprocessing.SWITCHES, bool)
    kinds |= dict.fromkeys(lab_preprocessing.CHOICES, str)
    flags = dict(source) if isinstance(source, Mapping) else _read_ini(source, kinds)
    lab_preprocessing.check_flags(flags)
    return flags


def _read_ini(path: File, kinds: Mapping[str, type]) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(Path(path).read_text("utf-8-sig", errors="replace"), str(path))
    except configparser.Error as error:
        raise ValueError(f"{path} is not an INI file of settings: {error}") from error
    sections = {name: section for section in parser.values() for name in section}
    unknown = sorted(set(sections) - _IGNORED - {name.lower() for name in kinds})
    if unknown:
        raise ValueError(
            f"{path} has settings that phimap does not support here: {', '.join(unknown)}. It "
            f"reads {', '.join(kinds)}. Remove the others."
        )
    values = {}
    for name, kind in kinds.items():
        if name.lower() not in sections:
            continue
        section = sections[name.lower()]
        try:
            values[name] = section.getboolean(name) if kind is bool else kind(section[name])
        except ValueError as error:
            raise ValueError(
                f"{path} has {name} = {section[name]}, which must be of type {kind.__name__}."
            ) from error
    return values


def stored_preprocessing(
    flags: Mapping[str, Any] | None, source: File | Mapping[str, Any] | None, logged: Any, D: int
) -> Preprocessing:
    """Rebuild a trained model's preprocessing from its flags and its ``minmaxFileInit.npz``."""
    if flags is None and source is not None:
        raise ValueError("statistics= needs preprocessing=, the exp_details file that says how.")
    flags = flags or {}
    if flags.get("doPCA"):
        raise ValueError(
            "doPCA is not supported for trained weights: that PCA is stored as a pickle, which "
            "phimap never opens. Pass preprocessing={} and give prepared rows, as in visData.npz."
        )
    undecided = bool(flags.get("logFlag")) and logged is None
    if undecided:
        warnings.warn(
            "logFlag takes the logarithm of the columns that had no negative value in training, "
            "and the stored files do not say which. Each call will decide by its own rows, so give "
            "whole recordings; or pass logged=X_train.min(axis=0) >= 0.",
            stacklevel=3,
        )
    mask = np.asarray(logged if flags.get("logFlag") and not undecided else False)
    if mask.dtype != bool or mask.shape not in [(), (D,)]:
        raise ValueError(f"logged must be True, or {D} booleans: one for each column.")
    linear = Preprocessing.identity(D)
    if flags.get("scaleFlag") or flags.get("meanSubtructionFlag"):
        if source is None:
            raise ValueError(
                "This preprocessing scales by the training rows' statistics. Pass the experiment's "
                "dataDetails/minmaxFileInit.npz as statistics=."
            )
        linear = lab_preprocessing.from_statistics(flags, _read_statistics(source, D))
    return replace(linear, logged=np.full(D, mask), undecided=undecided)


def _read_statistics(source: File | Mapping[str, Any], D: int) -> dict[str, np.ndarray]:
    if not isinstance(source, Mapping):
        source = load_arrays(Path(source))
    statistics = {}
    for name in lab_preprocessing.STATISTICS:
        size = 1 if name in ("dMin", "dMax") else D
        values = np.asarray(source.get(name, []), dtype=float).ravel()
        if len(values) != size or not np.isfinite(values).all():
            raise ValueError(
                f"The statistics must hold {name} as {size} finite value(s) for these weights, "
                f"but hold {values}. Give the minmaxFileInit.npz of the same experiment."
            )
        statistics[name] = values
    return statistics


def read_weights(path: File) -> tuple[McRBMParameters, int]:
    """Give the weights in a ``.mat`` file, and the number of epochs that made them."""
    stored = load_arrays(Path(path), is_matlab=True)
    names = max(_NAMINGS, key=lambda names: sum(name in stored for name in names))
    missing = [name for name in names if name not in stored]
    if missing:
        raise ValueError(
            f"{path} lacks {', '.join(missing)}. A file of weights holds "
            + ", or else ".join(", ".join(names) for names in _NAMINGS)
            + "."
        )
    n_epochs = np.ravel(stored.get("epoch", -1))
    if any(a.dtype.kind not in "biuf" for a in [n_epochs, *map(stored.__getitem__, names)]):
        raise ValueError(f"{path} holds weights that are not real numbers. Save them as matrices.")
    C, FH, W, b_c, b_m, b_v = (np.asarray(stored[name], dtype=float) for name in names)
    if (FH < 0).any():
        raise ValueError(
            f"FH in {path} has negative entries, but these codes store it as -P ≥ 0. If yours "
            "stores P itself, build McRBMParameters and use McRBM.from_parameters."
        )
    parameters = McRBMParameters(C, -FH, W, b_c, b_m, b_v, precision=1, normalize=True)
    return parameters, int(np.clip(np.nan_to_num(n_epochs).max(initial=-1), -1, 2**31)) + 1


def write_weights(path: File, w: Weights, whitened: bool, n_epochs: int) -> None:
    """Write a ``.mat`` file whole or not at all. Into a folder, it gets the usual name."""
    if w.precision != 1 or not w.normalize or whitened or (w.P > 0).any():
        raise ValueError(
            "These files describe only models with precision=1, normalize=True, whiten=False and "
            f"P ≤ 0, but this one has precision={w.precision:.4g}, normalize={w.normalize} and "
            f"whiten={whitened}. Train with recipe='2010' and whiten=False, as from_config does."
        )
    matrices = w.C, -w.P, w.W, w.b_c[:, None], w.b_m[:, None], w.b_v[:, None]
    stored = {name: m.astype(np.float32) for name, m in zip(_NAMINGS[0], matrices, strict=True)}
    path = Path(path)
    if path.is_dir():
        path /= f"ws_fac{len(w.P)}_cov{len(w.b_c)}_mean{len(w.b_m)}.mat"
    with replacing(path) as draft:
        io.savemat(draft, stored | {"epoch": n_epochs - 1}, appendmat=False)


def script_probabilities(w: Weights, v: np.ndarray) -> np.ndarray:
    """Give what the older inference script gives: it normalises columns, not rows."""
    columns = np.sqrt((v * v).sum(axis=0) / v.shape[1] + np.spacing(1.0))
    covariance = energy.covariance_inputs(w._replace(normalize=False), v / columns)
    return energy.sigmoid(np.hstack([covariance, energy.mean_inputs(w, v)]))
