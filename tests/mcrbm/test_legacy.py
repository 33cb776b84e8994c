import numpy as np
import pytest
from scipy import io
from scipy.special import expit
from sklearn.base import clone

from phimap import McRBM

SETTINGS = dict(
    num_epochs=3,
    batch_size=32,
    startFH=1,
    startwd=0,
    doPCD=0,
    num_fac=4,
    num_hid_cov=5,
    num_hid_mean=2,
    apply_mask=0,
    epsilon=".02",
    weightcost_final=0.001,
    hmc_step_nr=7,
    hmc_target_ave_rej=0.2,
    verbose=1,
)
SWITCHES = "logFlag", "meanSubtructionFlag", "scaleFlag", "doPCA", "whitenFlag", "rescaleFlag"
FLAGS = dict.fromkeys(SWITCHES, "false") | dict(scaling="single", rescaling="stdz", dsetDir="5%/")
SCALINGS = {
    "single": lambda d: 10 * ((d - d.min(0)) / np.ptp(d, axis=0) - 0.5),
    "global": lambda d: 10 * ((d - d.min()) / np.ptp(d) - 0.5),
    "stdz": lambda d: (d - d.mean(0)) / d.std(0),
    "baseZeroS": lambda d: 10 * (d - d.min(0)) / np.ptp(d, axis=0),
    "baseZeroCol": lambda d: (d - d.min(0)) / np.ptp(d, axis=0),
    "baseZeroG": lambda d: (d - d.min()) / np.ptp(d),
    "minZero": lambda d: d - d.min(0),
    "NOscaling": lambda d: d,
}


@pytest.fixture
def ini(tmp_path):
    def write(name, values):
        lines = [f"{key} = {value}" for key, value in values.items() if value is not None]
        (tmp_path / name).write_text("\n".join(["# a comment", "[EXP_DETAILS]", *lines]))
        return tmp_path / name

    return write


@pytest.fixture
def X(rng):
    return np.column_stack([rng.lognormal(size=(80, 2)), rng.normal(size=80)])


@pytest.fixture
def weights(rng):
    shapes = dict(VF=(3, 4), w_mean=(3, 2), bias_cov=(5, 1), bias_mean=(2, 1), bias_vis=(3, 1))
    stored = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return {name: np.float32(a) for name, a in (stored | {"FH": rng.random((4, 5))}).items()}


@pytest.fixture
def mat(tmp_path, weights):
    io.savemat(tmp_path / "ws.mat", weights | {"epoch": 99})
    return tmp_path / "ws.mat"


def activations(w, normalised, v):
    covariance = expit(-0.5 * (normalised @ w["VF"]) ** 2 @ w["FH"] + w["bias_cov"].T)
    return np.hstack([covariance, expit(v @ w["w_mean"] + w["bias_mean"].T)])


def test_a_configuration_sets_the_2010_recipe_and_trains(ini, X):
    flags = ini("exp_details", FLAGS | {"scaleFlag": "true"})
    rbm = McRBM.from_config(ini("settings", SETTINGS), preprocessing=flags, random_state=0)
    expected = dict(recipe="2010", batch_size=32, pooling_start=2, l1_start=1, persistent=False)
    expected |= dict(learning_rate=0.02, l1_penalty=0.001, n_leapfrog_steps=7, target_rejection=0.2)
    assert expected.items() <= rbm.get_params().items()
    fitted = clone(rbm).fit(X)
    assert (fitted.n_iter_, fitted.transform(X).shape) == (3, (80, 7))
    np.testing.assert_allclose(fitted.preprocess(X), SCALINGS["single"](X), atol=1e-12)


def test_apply_mask_selects_the_topography(ini):
    path = ini("settings", SETTINGS | {"apply_mask": 1})
    assert McRBM.from_config(path, preprocessing={}).pooling == "topographic"


def test_without_preprocessing_there_is_a_warning(ini, mat):
    with pytest.warns(UserWarning, match="prepared already"):
        McRBM.from_config(ini("settings", SETTINGS))
    with pytest.warns(UserWarning, match="prepared already"):
        McRBM.from_mat(mat)


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ({"momentum": 0.9}, {}, "does not support here: momentum"),
        ({"epsilon": None}, {}, "lacks the setting epsilon"),
        ({"num_fac": "many"}, {}, "num_fac = many"),
        ({}, {"notchFlag": "true"}, "notchflag"),
        ({}, {"scaleFlag": "true", "scaling": "robust"}, "scaling='robust'"),
    ],
)
def test_a_setting_that_is_not_supported_is_refused_by_name(ini, settings, flags, message):
    with pytest.raises(ValueError, match=message):
        McRBM.from_config(ini("a", SETTINGS | settings), preprocessing=ini("b", FLAGS | flags))


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_each_scaling_is_the_same_when_fitted_and_when_read(ini, mat, tmp_path, X, scaling, centre):
    d = np.column_stack([np.log(X[:, :2]), X[:, 2]])
    statistics = dict(dMean=d.mean(0), dStd=d.std(0), dMinRow=d.min(0), dMaxRow=d.max(0))
    np.savez(tmp_path / "minmax.npz", **statistics, dMin=d.min(), dMax=d.max())
    changes = dict(logFlag=True, meanSubtructionFlag=centre, scaleFlag=True, scaling=scaling)
    flags = ini("exp_details", FLAGS | changes)
    read = McRBM.from_mat(
        mat, preprocessing=flags, statistics=tmp_path / "minmax.npz", logged=X.min(axis=0) >= 0
    )
    fitted = McRBM.from_config(ini("settings", SETTINGS), preprocessing=flags, max_iter=0).fit(X)
    expected = SCALINGS[scaling](d - centre * d.mean(0))
    for rbm in read, fitted:
        np.testing.assert_allclose(rbm.preprocess(X[:9]), expected[:9], atol=1e-10)
        with pytest.raises(ValueError, match="negative"):
            rbm.transform(-X)


@pytest.mark.parametrize("step", [None, "whitenFlag", "rescaleFlag"])
def test_pca_rotates_then_whitens_then_rescales(X, step):
    flags = {"doPCA": True, "rescaling": "stdz"} | ({step: True} if step else {})
    v = McRBM(preprocessing=flags, whiten=False, max_iter=0).fit(X).preprocess(X)
    variances = {None: np.linalg.eigvalsh(np.cov(X.T))[::-1], "whitenFlag": 1}.get(step, 80 / 79)
    np.testing.assert_allclose(np.cov(v.T), variances * np.eye(3), atol=1e-10)


def test_preprocessing_that_would_divide_by_zero_is_refused(X):
    X[:, 1] = 0.1
    with pytest.raises(ValueError, match=r"columns \[1\] are constant"):
        McRBM(preprocessing={"scaleFlag": True, "scaling": "stdz"}).fit(X)
    with pytest.raises(ValueError, match="do not span"):
        McRBM(preprocessing={"doPCA": True, "whitenFlag": True}).fit(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preprocessing": {"doPCA": True}}, r"doPCA .* pickle"),
        ({"preprocessing": {"logFlag": True}, "logged": [0, 1]}, "3 booleans"),
        ({"preprocessing": {"meanSubtructionFlag": True}}, "statistics="),
        ({"preprocessing": {"meanSubtructionFlag": True}, "statistics": {"dMean": [1]}}, "dMean"),
    ],
)
def test_trained_weights_with_incomplete_preprocessing_are_refused(mat, arguments, message):
    with pytest.raises(ValueError, match=message):
        McRBM.from_mat(mat, **arguments)


@pytest.mark.parametrize(
    "renamed", [{}, dict(w_mean="W", bias_cov="hb_cov", bias_mean="hb_mean", bias_vis="vb")]
)
def test_transform_is_the_trained_model_and_legacy_is_the_script(tmp_path, weights, X, renamed):
    io.savemat(tmp_path / "w.mat", {renamed.get(name, name): a for name, a in weights.items()})
    rbm = McRBM.from_mat(tmp_path / "w.mat", preprocessing={})
    by_row = X / np.sqrt((X**2).sum(axis=1, keepdims=True) / 3 + 0.5)
    by_column = X / np.sqrt((X**2).sum(axis=0) / 3)
    np.testing.assert_allclose(rbm.transform(X), activations(weights, by_row, X))
    np.testing.assert_allclose(rbm.legacy_probabilities(X), activations(weights, by_column, X))


def test_when_nothing_says_which_columns_are_logged_the_rows_decide_with_a_warning(mat, X):
    with pytest.warns(UserWarning, match="pass logged="):
        rbm = McRBM.from_mat(mat, preprocessing={"logFlag": True})
    np.testing.assert_allclose(rbm.preprocess(X), np.column_stack([np.log(X[:, :2]), X[:, 2]]))
    with pytest.raises(ValueError, match="logged="):
        rbm.sample()


def test_written_weights_equal_the_ones_read(mat, tmp_path, weights):
    McRBM.from_mat(mat, preprocessing={}).to_mat(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"ws.mat", "ws_fac4_cov5_mean2.mat"}
    written = io.loadmat(tmp_path / "ws_fac4_cov5_mean2.mat")
    for name, expected in (weights | {"epoch": np.array([[99]])}).items():
        np.testing.assert_array_equal(written[name], expected, strict=True)


def test_imported_weights_train_on_from_where_they_are(mat, weights, X):
    rbm = McRBM.from_mat(mat, preprocessing={}, random_state=0).partial_fit(X)
    assert rbm.n_iter_ == 101
    assert 0 < abs(rbm.parameters_.W - weights["w_mean"]).max() < 0.05


@pytest.mark.parametrize(
    "arguments",
    [
        {"whiten": False},
        {"recipe": "2010"},
        {"recipe": "2010", "whiten": False, "normalize": False},
    ],
)
def test_a_model_that_the_files_cannot_express_is_refused(tmp_path, X, arguments):
    with pytest.raises(ValueError, match="describe only models"):
        McRBM(max_iter=1, **arguments).fit(X).to_mat(tmp_path / "w.mat")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_files_of_the_wrong_kind_are_refused(tmp_path, mat, weights, ini):
    io.savemat(tmp_path / "part.mat", {"VF": weights["VF"], "w_mean": weights["w_mean"]})
    io.savemat(tmp_path / "sign.mat", weights | {"FH": -weights["FH"]})
    (tmp_path / "cut.mat").write_bytes(mat.read_bytes()[:200])
    ini("text.mat", SETTINGS)
    for name, message in dict(
        part="lacks FH", sign="negative", cut="is damaged", text="is damaged"
    ).items():
        with pytest.raises(ValueError, match=message):
            McRBM.from_mat(tmp_path / f"{name}.mat", preprocessing={})
    with pytest.raises(ValueError, match="not an INI file"):
        McRBM.from_config(mat)
    with pytest.raises(FileNotFoundError):
        McRBM.from_config(tmp_path / "absent")
