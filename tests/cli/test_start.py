"""A command imports what it uses, and says when it has to compile."""

import subprocess
import sys

import numba
import pytest

from phimap.cli.messages import guarded

PROGRAM = """
import sys
from phimap.cli import app
for line in "fit t.csv --target price -o m", "predict m t.csv -o out.csv":
    app(line.split(), standalone_mode=False)
print(*sys.modules)
"""


@pytest.mark.slow
def test_a_gps_commands_import_no_mcrbm_and_no_plotting(run, table):
    table[:10].to_csv("t.csv", index=False)
    found = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    unused = {"phimap.mcrbm", "matplotlib", "jinja2", "python_calamine", "dask", "torch"}
    assert not unused & set(found.stdout.decode().split())


def test_only_a_run_that_compiles_says_so(capsys):
    one, two = numba.njit(lambda: 1), numba.njit(lambda: 2)
    for times in 1, 0:
        guarded(lambda: one() + two())()
        assert capsys.readouterr().err.count("Compiling") == times
