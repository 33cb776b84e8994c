import numpy as np
import pytest
from hypothesis import settings

from phimap.compute.backend import CPU_TENSORS, has_gpu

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


@pytest.fixture(params=[CPU_TENSORS, "cuda"] if has_gpu() else [CPU_TENSORS])
def device(request):
    """Run the GPU's code on CPU tensors, and on a GPU where there is one."""
    torch = pytest.importorskip("torch")

    class AsOnAGpu(torch.overrides.TorchFunctionMode):
        """Refuse what CPU tensors forgive and a GPU's do not: silent mixing with NumPy arrays."""

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            name = getattr(function, "__name__", "")
            assert name != "__array__", "a tensor was taken for a NumPy array"
            if name not in ("asarray", "tensor", "__getitem__"):
                operands = arguments[2:] if name == "__setitem__" else arguments
                assert not any(isinstance(each, np.ndarray) for each in operands), name
            return function(*arguments, **(keywords or {}))

    # A tensor that is made without naming its device lands on one that mixes with no other.
    with torch.device("meta"), AsOnAGpu():
        yield request.param
