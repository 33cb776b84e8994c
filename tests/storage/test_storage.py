import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import phimap
from phimap.storage import container
from tests.storage.models import MODELS, X, answers, assert_same, y


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "gp.phimap"
    phimap.save(MODELS["local"][0](), path)
    return path


def again(model, folder):
    phimap.save(model, folder / "model.phimap")
    return phimap.load(folder / "model.phimap")


def rezipped(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path.with_suffix(".edited"), "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path.with_suffix(".edited")


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_answers_as_the_saved_one(name, tmp_path):
    make, queries = MODELS[name]
    model = make()
    loaded = again(model, tmp_path)
    assert vars(loaded).keys() == vars(model).keys()
    assert_same(answers(loaded, queries), answers(model, queries))
    if hasattr(model, "get_params"):
        assert repr(again(clone(model), tmp_path)) == repr(clone(model))


@pytest.mark.parametrize("name", ["exact", "local", "mcrbm"])
def test_a_loaded_model_goes_on_learning_as_the_saved_one(name, tmp_path):
    make, queries = MODELS[name]
    model = make()
    loaded = again(model, tmp_path)
    for each in (model, loaded):
        each.partial_fit(queries + 0.1, y)
    assert_same(answers(loaded, queries), answers(model, queries))


def test_parameters_and_generators_are_kept(tmp_path):
    parameters = phimap.McRBMParameters([[2.0]], [[-1.0]], [[1.0]], [2.0], [0.0], precision=3)
    assert again(parameters, tmp_path).free_energy([[1.0]]) == parameters.free_energy([[1.0]])
    for rng in (np.random.default_rng(1), np.random.RandomState(1)):
        assert again(phimap.McRBM(random_state=rng), tmp_path).random_state.random() == rng.random()


def test_what_is_not_phimaps_is_refused_and_the_earlier_file_stays(tmp_path):
    class Mine(RBF):
        pass

    path = tmp_path / "model.phimap"
    path.write_text("earlier")
    with pytest.raises(TypeError, match="StandardScaler"):
        phimap.save(make_pipeline(StandardScaler(), phimap.GPRegressor()), path)
    with pytest.raises(TypeError, match="Mine"):
        phimap.save(phimap.GPRegressor(Mine()), path)
    with pytest.raises(TypeError, match="then a path"):
        phimap.save(path, phimap.GPRegressor())
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


def test_a_gpu_model_moves_to_the_cpu_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr("phimap.storage.schema.has_gpu", lambda: False)
    model = MODELS["exact"][0]()
    expected = model.predict(X)
    model.device = model.features_.device = "cuda"
    loaded = again(model, tmp_path)
    assert loaded.device == loaded.features_.device == "cpu"
    np.testing.assert_allclose(loaded.predict(X), expected)


def test_cut_off_foreign_and_newer_files_are_told_apart(saved, tmp_path):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:5000])
    with pytest.raises(ValueError, match="cut off"):
        phimap.load(tmp_path / "cut")
    np.savez(tmp_path / "other.npz", a=X)
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty").touch()
    for name in ("other.npz", "table.csv", "empty"):
        with pytest.raises(ValueError, match="not a phimap model"):
            phimap.load(tmp_path / name)

    def edit(old, new):
        return lambda files: files.update({"model.json": files["model.json"].replace(old, new)})

    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        phimap.load(rezipped(saved, edit(b'"version": %d' % container.VERSION, b'"version": 99')))
    with pytest.raises(ValueError, match="damaged or was edited"):
        phimap.load(rezipped(saved, edit(b'"rbf"', b'"matern12"')))


def test_a_file_that_unpacks_too_far_is_refused(saved):
    assert phimap.load(rezipped(saved, lambda files: None, zipfile.ZIP_DEFLATED)).kernel_ == "rbf"
    bomb = rezipped(saved, lambda f: f.update({"0.npy": bytes(12 * 10**7)}), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="unpacks to 120 MB"):
        phimap.load(bomb)


def test_pickles_are_never_opened(saved, tmp_path, monkeypatch):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], object))
    monkeypatch.setattr(container, "_digest", lambda tree, archive: "")
    phimap.save(MODELS["taylor"][0](), tmp_path / "m")
    with pytest.raises(ValueError, match="allow_pickle"):
        phimap.load(rezipped(tmp_path / "m", lambda f: f.update({"0.npy": buffer.getvalue()})))


@given(st.lists(st.tuples(st.integers(-40_000, 2000), st.integers(0, 255)), min_size=1, max_size=4))
def test_changed_bytes_give_the_same_model_or_a_clear_error(saved, changes):
    contents = bytearray(saved.read_bytes())
    for place, byte in changes:
        contents[place] = byte
    saved.with_suffix(".fuzzed").write_bytes(contents)
    try:
        loaded = phimap.load(saved.with_suffix(".fuzzed"))
    except container.ModelFileError as error:
        assert ".fuzzed" in str(error)
    else:
        np.testing.assert_array_equal(loaded.coef_, phimap.load(saved).coef_)


def test_no_array_of_the_wrong_shape_reaches_compiled_code(saved, tmp_path):
    tree, arrays, _ = container.read(saved)
    expected, n_refused = phimap.load(saved).predict([[1.0]], return_std=True), 0
    for i, array in enumerate(arrays):
        if array.ndim:
            wrong = [*arrays[:i], np.concatenate([array, array], axis=-1), *arrays[i + 1 :]]
            container.write(tmp_path / "wrong", tree, wrong)
            try:
                found = phimap.load(tmp_path / "wrong").predict([[1.0]], return_std=True)
            except ValueError:
                n_refused += 1
            else:
                assert np.shape(found) == np.shape(expected)
    assert n_refused > 10


SAVE = """
import os, resource, signal, sys
import numpy as np
from phimap.storage import container

if sys.argv[2] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
else:
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
container.write(sys.argv[1], None, [np.zeros(10_000)])
"""


@pytest.mark.parametrize("fate", ["full", "killed"])
@pytest.mark.slow
def test_a_full_disk_or_a_kill_during_a_save_leaves_the_earlier_file(fate, saved, tmp_path):
    path = tmp_path / "model.phimap"
    path.write_bytes(saved.read_bytes())
    run = subprocess.run([sys.executable, "-c", SAVE, path, fate], capture_output=True, text=True)
    assert "too large" in run.stderr if fate == "full" else run.returncode == -9
    assert path.read_bytes() == saved.read_bytes()
    assert fate == "killed" or list(tmp_path.iterdir()) == [path]


def test_a_whole_file_too_large_for_the_memory_is_not_called_damaged(saved, monkeypatch):
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: np.empty(2**58))
    with pytest.raises(ValueError, match="asks for more memory than is free"):
        phimap.load(saved)


@pytest.mark.parametrize("name", MODELS)
def test_every_attribute_of_phimaps_own_has_a_name_in_a_schema(name, tmp_path):
    phimap.save(MODELS[name][0](), tmp_path / "m")
    document = zipfile.ZipFile(tmp_path / "m").read("model.json").decode()
    assert document.count('"user_attributes": {"dict": []}') == document.count('"arguments"') > 0


def test_metadata_requests_and_a_users_own_attributes_are_kept(tmp_path):
    with config_context(enable_metadata_routing=True):
        gp = phimap.GPRegressor().set_fit_request(sample_weight="w", groups=True).fit(X, y)
    gp.note = "batch 7"
    loaded = again(gp, tmp_path)
    requests = loaded.get_metadata_routing().fit.requests
    assert (requests["sample_weight"], requests["groups"], loaded.note) == ("w", True, "batch 7")


def test_no_flipped_bit_of_an_arrays_header_goes_unnoticed(saved, tmp_path):
    contents = saved.read_bytes()
    shape = contents.index(b"(3100, 1)")
    for place in range(shape - 50, shape + 9):
        (tmp_path / "m").write_bytes(
            contents[:place] + bytes([contents[place] ^ 1]) + contents[place + 1 :]
        )
        with pytest.raises(ValueError, match="damaged"):
            phimap.load(tmp_path / "m")
