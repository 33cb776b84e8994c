import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import njit

import phimap
from phimap.compute.jit import exp


@njit
def exp_of(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = exp(x[i])
    return out


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 86), (np.float64, 707)])
def test_exp_is_right_to_rounding_and_saturates(dtype, reach):
    x = np.linspace(-reach, reach, 20001).astype(dtype)
    np.testing.assert_allclose(exp_of(x), np.exp(np.float64(x)), rtol=2 * np.finfo(dtype).eps)
    edges = np.array([-np.inf, -1e4, 0, 1e4, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(exp_of(edges), [0, 0, 1, np.inf, np.inf, np.nan])


@pytest.mark.slow
def test_a_caller_is_compiled_again_when_its_callees_file_changes(tmp_path):
    shutil.copytree(Path(phimap.__file__).parent / "compute", tmp_path / "phimap" / "compute")
    head = "from phimap.compute.jit import fused\n"
    caller = f"{head}from phimap.callee import g\n@fused\ndef f(x):\n    return g(x)\n"
    (tmp_path / "phimap" / "caller.py").write_text(caller)
    (tmp_path / "phimap" / "__init__.py").touch()
    for factor in 1, 22:
        (tmp_path / "phimap" / "callee.py").write_text(
            f"{head}@fused\ndef g(x):\n    return {factor} * x\n"
        )
        code = "from phimap.caller import f; print(f(1))"
        assert int(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) == factor
