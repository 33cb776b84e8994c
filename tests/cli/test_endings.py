"""A closed pipe, a signal and a full disk lose no work and leave no draft."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import phimap
from phimap.cli.messages import guarded
from phimap.cli.writing import write_table
from phimap.data.atomic import replacing


@pytest.mark.slow
def test_the_model_is_saved_though_nobody_reads_the_messages(run, table):
    reader, writer = os.pipe()
    os.close(reader)
    program = "from phimap.cli import app; app('fit t.csv --target price -o m'.split())"
    status = subprocess.run([sys.executable, "-c", program], stdout=writer, stderr=writer)
    os.close(writer)
    assert status.returncode == 0 and phimap.load("m").target == "price"


def test_sigterm_leaves_no_draft(tmp_path):
    @guarded
    def command():
        with replacing(tmp_path / "out") as draft:
            draft.write_text("half")
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        command()
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_names_the_file_and_leaves_no_draft(run, table, monkeypatch, name):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run("fit t.csv --target price -o m --drop kind")
    monkeypatch.setattr("os.fsync", full)
    said = run(f"predict m t.csv -o {name}", status=2).stderr
    assert f"{name}: No space left on device. Make room" in said
    assert sorted(path.name for path in Path().iterdir()) == ["m", "t.csv"]


def test_a_later_chunk_may_have_many_more_categories(tmp_path):
    values = [["a"], [f"v{i}" for i in range(300)]]
    write_table((pd.DataFrame({"c": pd.Categorical(v)}) for v in values), tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet").c.tolist() == values[0] + values[1]
