"""The benchmarks of files, clusters and large fits run, at a tiny size."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks import (
    cli_fit,
    mcrbm_legacy,
    scale_file,
    scale_markov,
    scale_mcrbm,
    scale_neighbours,
)
from phimap import McRBM


def figures(pattern, capsys):
    return [float(value) for value in re.findall(pattern, capsys.readouterr().out)]


@pytest.mark.slow
def test_the_command_is_set_beside_python(tmp_path, rng, capsys):
    (tmp_path / "tables").mkdir()
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["x", "median_house_value"])
    table.to_csv(tmp_path / "tables/housing.csv", index=False)
    cli_fit.main(["--data", str(tmp_path), "--seeds", "1"])
    assert len(figures(r"([\d.]+) s", capsys)) == 3


@pytest.mark.slow
def test_a_parquet_file_is_fitted_to_near_its_noise(capsys):
    scale_file.main(["--rows", "400", "--corrections", "full"])
    assert figures(r"RMSE ([\d.]+)", capsys)[0] < 2 * scale_file.NOISE


def test_a_small_search_is_exact(capsys):
    scale_neighbours.main(["--rows", "3200", "--columns", "3"])
    assert figures(r"recall ([\d.]+)", capsys) == [1]


@pytest.mark.slow
def test_markov_states_are_measured_against_the_true_ones(capsys):
    scale_markov.main(["--rows", "20000"])
    assert figures(r"index ([\d.]+)", capsys)[0] > 0.8


@pytest.mark.slow
def test_an_epoch_is_measured(capsys):
    scale_mcrbm.main(["--rows", "1024"])
    assert 0 < figures(r"([\d.]+) GB", capsys)[0] < 2


@pytest.mark.slow
def test_the_cluster_gives_the_same_result_after_a_kill(capsys):
    pytest.importorskip("distributed")
    from benchmarks import scale_cluster

    scale_cluster.main(["--rows", "200"])
    assert figures(r"kill: (\S+)", capsys)[0] < 1e-9


def test_stored_activations_are_compared(tmp_path, rng, capsys):
    (folder := tmp_path / "sleep/trained").mkdir(parents=True)
    X = rng.normal(size=(50, 3))
    rbm = McRBM(recipe="2010", whiten=False, max_iter=1).fit(X)
    rbm.to_mat(folder)
    np.savez(folder / "visData.npz", data=X)
    np.savez(folder / "latentStates.npz", probabilities=rbm.legacy_probabilities(X) + 0.01)
    mcrbm_legacy.main(["--data", str(tmp_path)])
    assert figures(r"difference (\S+);", capsys) == [0.01]
