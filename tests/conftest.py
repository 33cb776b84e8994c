import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mapped(tmp_path):
    """Write an array to a file, and map it."""

    def through_a_file(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return through_a_file


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a few thousand rows stream as millions do."""
    monkeypatch.setattr("phimap.data.sources._CHUNK_VALUES", 1)
    monkeypatch.setattr("phimap.data.rowwise._VALUES_AT_ONCE", 5000)
    monkeypatch.setattr("phimap.gp.sampling.sample_size", lambda n_columns: 3000)
    monkeypatch.setattr("phimap.mcrbm.training.batches.rows_at_once", lambda n_columns: 2048)
