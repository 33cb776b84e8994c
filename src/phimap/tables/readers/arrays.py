"""The named arrays of a .npy, .npz or .mat file."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np


def load_arrays(path: Path, *, is_matlab: bool = False) -> dict[str, np.ndarray]:
    """Give the arrays of a file. Those that hold Python objects are never unpickled."""
    path.open("rb").close()  # a missing file is not a damaged one
    try:
        return _from_matlab(path) if is_matlab or path.suffix.lower() == ".mat" else _numpy(path)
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
            raise ValueError(said[-1] if said and run.returncode == 1 else "its reader crashed")
        names, *arrays = _numpy(copy).values()
    return dict(zip(names.tolist(), arrays, strict=True))
