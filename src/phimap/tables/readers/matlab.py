"""A program that copies the plain arrays of a .mat file into an .npz file.

SciPy's reader trusts the sizes and type codes in a file, and one damaged byte can crash the
interpreter. So `phimap.tables.readers.arrays` runs this in a process of its own.
"""

import sys

import numpy as np
from scipy.io import loadmat
from scipy.sparse import issparse

_MOST_SPARSE_CELLS = 10**9


def convert(source: str, copy: str) -> None:
    """Write the names, then the arrays. A cell or a structure becomes a number with no shape."""
    found = {k: v for k, v in loadmat(source, appendmat=False).items() if not k.startswith("__")}
    for name, value in found.items():
        if issparse(value):
            value.tocsc().check_format()
            if value.shape[0] * value.shape[1] > _MOST_SPARSE_CELLS:
                raise ValueError(f"a sparse matrix has over {_MOST_SPARSE_CELLS:,} cells")
            found[name] = value.toarray()
        elif np.asarray(value).dtype.hasobject:
            found[name] = np.array(np.nan)
    np.savez(copy, np.array(list(found), str), *found.values())


if __name__ == "__main__":
    try:
        convert(*sys.argv[1:])
    except NotImplementedError:
        sys.exit("MATLAB's format 7.3 is not read; save with the option -v7")
