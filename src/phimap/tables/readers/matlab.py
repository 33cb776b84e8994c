"""A program that copies the plain arrays of a .mat file into an .npz file.

SciPy's reader trusts the sizes and type codes in a file, and one damaged byte can crash the
interpreter. So `phimap.tables.readers.arrays` runs this in a process of its own.
"""

import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from scipy.io import loadmat
from scipy.sparse import issparse

_MOST_SPARSE_CELLS = 10**9


def convert(source: str, copy: str) -> None:
    """Write the names, then the arrays."""
    try:
        stored = loadmat(source, appendmat=False)
    except NotImplementedError:
        _refuse("has MATLAB's format 7.3, which is not read. Save it with the option -v7.")
    found = dict(p for k, v in stored.items() if not k.startswith("__") for p in _arrays(k, v))
    np.savez(copy, np.array(list(found), str), *found.values())


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a structure's fields as ``name.field``. A cell becomes a number with no shape."""
    if issparse(value):
        value.tocsc().check_format()
        if value.shape[0] * value.shape[1] > _MOST_SPARSE_CELLS:
            _refuse(
                f"holds a sparse matrix of the shape {value.shape}; the limit is "
                f"{_MOST_SPARSE_CELLS:,} cells. Save fewer rows or columns."
            )
        yield name, value.toarray()
    elif (array := np.asarray(value)).dtype.names and array.size == 1:
        for field in array.dtype.names:
            yield from _arrays(f"{name}.{field}", array[field].item())
    else:
        yield name, np.array(np.nan) if array.dtype.hasobject else array


def _refuse(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(3)


if __name__ == "__main__":
    convert(*sys.argv[1:])
