"""The named arrays of a .npy, .npz or .mat file."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from phimap.tables.names import check_width, find_column, listed, match_column, quoted
from phimap.tables.options import ReadOptions

_REFUSED = 3  # the exit status with which `matlab.py` refuses a sound file


class _UnsupportedError(ValueError):
    """A file is sound, and cannot be read all the same."""


def load_arrays(path: Path, *, is_matlab: bool = False) -> dict[str, np.ndarray]:
    """Give the arrays of a file. Those that hold Python objects are never unpickled."""
    path.open("rb").close()  # a missing file is not a damaged one
    try:
        return _from_matlab(path) if is_matlab or path.suffix.lower() == ".mat" else _numpy(path)
    except _UnsupportedError:
        raise
    except Exception as error:  # NumPy raises whatever a damaged byte leads it to
        raise ValueError(
            f"{path.name} is damaged, or holds more than plain arrays "
            f"({str(error).split('. ')[0]}). Save it again, with arrays of numbers."
        ) from None


def _numpy(path: Path) -> dict[str, np.ndarray]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"column": loaded}
    with loaded:
        return {name: np.asarray(loaded[name]) for name in loaded}


def _from_matlab(path: Path) -> dict[str, np.ndarray]:
    with TemporaryDirectory(prefix="phimap-") as folder:
        program, copy = Path(__file__).with_name("matlab.py"), Path(folder, "copy.npz")
        run = subprocess.run([sys.executable, "-P", program, path, copy], capture_output=True)
        if run.returncode:
            said = run.stderr.decode(errors="replace").splitlines()
            if run.returncode == _REFUSED:
                raise _UnsupportedError(f"{path.name} {said[-1]}")
            raise ValueError(said[-1] if said and run.returncode == 1 else "its reader crashed")
        names, *arrays = _numpy(copy).values()
    return dict(zip(names.tolist(), arrays, strict=True))


def read_arrays(
    path: Path, options: ReadOptions, also: Sequence[str], cells: int
) -> Iterator[pd.DataFrame]:
    """Yield the arrays of the key and the columns `also`, about so many cells at a time."""
    arrays = load_arrays(path)
    picked = _pick_arrays(arrays, options.key)
    if path.suffix.lower() == ".mat":
        # MATLAB stores a vector as a matrix of one row or column. If a model needs more columns
        # than there are arrays, such a row is one observation instead.
        arrays = {k: v.ravel() if v.size in v.shape else v for k, v in arrays.items()}
        is_case = len(options.expected) > len(picked) and {len(v) for v in picked.values()} == {1}
        picked = {k: v if is_case and v.size > 1 else arrays[k] for k, v in picked.items()}
    columns = _columns_of(picked)
    for name in also:
        if match_column(name, list(columns)) is None:
            home = match_column(name, list(arrays)) or re.sub(r"_\d+$", "", name)
            others = _columns_of(_pick_arrays(arrays, home))
            columns[find_column(name, others)] = others[find_column(name, others)]
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise ValueError(
            f"{listed(lengths.values())} differ in their numbers of rows. Name arrays that agree."
        )
    n_rows, step = max(lengths, default=0), max(1, cells // max(len(columns), 1))
    for start in range(0, n_rows, step):
        part = {
            name: column[start : start + step].astype(column.dtype.newbyteorder("="))
            for name, column in columns.items()
        }
        yield pd.DataFrame(part, pd.RangeIndex(start + 1, min(start + step, n_rows) + 1))


def _columns_of(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        check_width(range(array.shape[-1] * (array.ndim > 1)))
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 1:
            columns[name] = array
        else:
            columns |= {f"{name}_{j + 1}": column for j, column in enumerate(array.T)}
    return columns


def _pick_arrays(arrays: dict[str, np.ndarray], key: str | None) -> dict[str, np.ndarray]:
    if key is None:
        names = [name for name, array in arrays.items() if array.size > 1] or list(arrays)
        if len(names) != 1:
            held = f"the arrays {listed(names)}. Pick with --key" if names else "no array"
            raise ValueError(f"It holds {held}.")
    else:
        names = []
        for given in map(str.strip, key.split(",")):
            fields = [name for name in arrays if name.startswith(f"{given}.")]  # of a structure
            names += fields or [find_column(given, arrays, "array")]
    for name in names:
        array = arrays[name]
        if array.ndim not in (1, 2) or array.dtype.hasobject or array.dtype.kind == "c":
            raise ValueError(
                f"{quoted(name)} is not a table: it has the shape {array.shape} and the type "
                f"{array.dtype}. Save it as a matrix of real numbers, one row for each case."
            )
    return {name: arrays[name] for name in names}
