import re

import numpy as np
import pytest
from PIL import Image

from benchmarks import (
    mcrbm_anomalies,
    mcrbm_cifar,
    mcrbm_patches,
    mcrbm_peers,
    mcrbm_sleep,
    mcrbm_tables,
    mcrbm_update,
)
from tests.mcrbm.models import random_model


def numbers(pattern, capsys):
    return [float(text) for text in re.findall(pattern, capsys.readouterr().out)]


@pytest.mark.parametrize(("method", "module"), [("pytorch", "torch"), ("jax", "jax")])
@pytest.mark.slow
def test_a_peer_learns_the_precision_that_phimap_learns(monkeypatch, method, module):
    pytest.importorskip(module)
    monkeypatch.setitem(mcrbm_update.SIZES, "tiny", (3, 4, 2, 64, 30))
    runs = mcrbm_update.epochs("tiny", "local", ["phimap", method])
    assert runs[method]() == pytest.approx(runs["phimap"]().parameters_.precision, rel=0.03)


def test_the_peers_free_energy_is_phimaps(rng):
    model, v = random_model(rng), rng.normal(size=(5, 2))
    w = vars(model) | {"log_precision": np.log(model.precision)}
    found = mcrbm_peers.free_energy(w, v, lambda x: np.logaddexp(0, x), np.exp)
    np.testing.assert_allclose(found, model.free_energy(v))


def test_the_update_benchmark_prints_a_time(capsys):
    mcrbm_update.main(["--sizes", "tiny", "--methods", "phimap", "--repeats", "1"])
    assert len(numbers(r"([\d.]+) ms", capsys)) == 1


def test_the_sleep_benchmark_finds_stages_that_are_far_apart(tmp_path, rng, capsys):
    stages = rng.integers(1, 4, 4500)
    (tmp_path / "sleep").mkdir()
    d, linked = rng.normal(size=(4500, 3)) + 9 * np.eye(3)[stages - 1], np.tile(stages, (4, 1)).T
    np.savez(tmp_path / "sleep" / "sampleData.npz", d=d, epochsLinked=linked)
    methods = ["--methods", "phimap", "mixture", "k-means"]
    mcrbm_sleep.main(["--data", str(tmp_path), "--seeds", "1", "--epochs", "20", *methods])
    accuracies = numbers(r"accuracy ([\d.]+)", capsys)
    assert len(accuracies) == 3 and min(accuracies) > 0.9


def test_the_table_benchmark_gives_two_clusters_about_the_mixtures_gain(rng):
    gain, (share,), _ = mcrbm_tables.measure(rng.normal(np.arange(600)[:, None] // 300 * 8), 1)
    assert gain == pytest.approx(np.log(17**0.5 / 2), abs=0.1) and 0.85 < share < 1.1


@pytest.mark.slow
def test_the_anomaly_benchmark_finds_far_rows(tmp_path, rng, capsys):
    y = np.arange(200) < 10
    (tmp_path / "anomaly").mkdir()
    np.savez(tmp_path / "anomaly" / "far.npz", X=rng.normal(size=(200, 3)) + 8 * y[:, None], y=y)
    mcrbm_anomalies.main(["--data", str(tmp_path), "--seeds", "1"])
    areas = numbers(r"\d\.\d+", capsys)
    assert len(areas) == 10 and min(areas) > 0.95


@pytest.mark.slow
def test_the_patch_benchmark_scores_noise_like_a_gaussian(tmp_path, rng, capsys):
    for part in "train", "test":
        (tmp_path / "bsds" / part).mkdir(parents=True)
        noise = rng.integers(100, 150, (90, 90), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / "bsds" / part / "1.jpg", quality=100)
    sizes = ["--patches=4000", "--test-patches=800", "--factors=14", "--epochs=20", "--steps=100"]
    sizes += ["--methods", "phimap", "gaussian"]
    mcrbm_patches.main(["--data", str(tmp_path), "--figure", str(tmp_path / "f.png"), *sizes])
    rbm, gaussian = numbers(r"([\d.]+) nats", capsys)
    assert rbm == pytest.approx(gaussian, abs=3)
    assert (tmp_path / "f.png").exists()


def test_the_cifar_benchmark_tells_two_colours(tmp_path, rng, capsys, monkeypatch):
    monkeypatch.setattr(mcrbm_cifar, "SIZE", {"n_factors": 4, "n_components": 5})
    for part in "train", "test":
        (tmp_path / part).mkdir()
        for i in range(20):
            pixels = rng.integers(100, size=(12, 12, 3), dtype=np.uint8)
            pixels[..., i % 2] += 150
            Image.fromarray(pixels).save(tmp_path / part / f"{i}_{('red', 'green')[i % 2]}.png")
    mcrbm_cifar.main(["--data", str(tmp_path)])
    accuracies = numbers(r"accuracy ([\d.]+)", capsys)
    assert len(accuracies) == 3 and min(accuracies) > 0.8
