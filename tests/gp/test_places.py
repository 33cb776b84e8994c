"""Places: on the plane and the globe, in time, as a question, and on a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import phimap
from phimap import GPClassifier, GPRegressor, fit_table
from phimap.report import page_for


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def field(rng, points, length):
    K = np.exp(-cdist(points, points) / length)
    return K, np.linalg.cholesky(K + 1e-9 * np.eye(len(K))) @ rng.normal(size=len(K))


def test_a_turned_field_is_filled_nearly_as_by_kriging_with_its_true_covariance(rng):
    X = pd.DataFrame(rng.uniform(0, 1000, (600, 2)) + 4e5, columns=["easting", "northing"])
    K, f = field(rng, X @ [[1, 0.3], [1, -0.3]], 400)
    y = f + 0.1 * rng.normal(size=600)
    best = K[250:, :250] @ np.linalg.solve(K[:250, :250] + 0.01 * np.eye(250), y[:250])
    gp = GPRegressor().fit(X[:250], y[:250])
    assert gp.coordinates_ == ("easting", "northing")
    assert rmse(gp.predict(X[250:]), y[250:]) < 1.08 * rmse(best, y[250:])
    assert GPRegressor(coordinates=(1, 0)).fit(X[:30].to_numpy(), y[:30]).coordinates_ == (
        "x1",
        "x0",
    )
    assert GPRegressor(coordinates=None).fit(X[:30], y[:30]).coordinates_ is None


@pytest.mark.parametrize("kind", [GPRegressor, GPClassifier])
def test_the_globe_has_no_seam_and_no_convention(rng, kind):
    X = pd.DataFrame({"lat": rng.uniform(-80, 80, 200), "lon": rng.uniform(20, 380, 200)})
    y = np.cos(np.radians(X.lat)) * np.sin(np.radians(X.lon)) + 0.1 * rng.normal(size=200)
    gp = kind().fit(X, y if kind is GPRegressor else y > 0)
    ask = getattr(gp, "predict_proba", gp.predict)
    assert_allclose(ask(X.assign(lon=X.lon - 360)), ask(X), atol=1e-8)
    assert_allclose(ask(X.assign(lon=20.0001)), ask(X.assign(lon=379.9999)), atol=1e-3)
    assert_allclose(*np.split(ask(pd.DataFrame({"lat": 90, "lon": [0, 99]})), 2), atol=1e-8)
    assert gp.novelty(X.assign(lon=X.lon + 720)).max() < 1e-6
    with pytest.raises(ValueError, match=r"past 90\. Were it and 'lon' swapped"):
        ask(X.assign(lat=X.lon / 2))
    with pytest.raises(ValueError, match=r"past 90\. Were it and 'lon' swapped"):
        kind().fit(X.assign(lat=X.lon - 200), y > 0)


@pytest.mark.parametrize("given", ["x", ("x", "x"), ("x", "z"), ("x", "kind"), 3, (0, 9)])
def test_coordinates_that_are_no_two_numbers_are_refused(given):
    X = pd.DataFrame({"x": np.arange(9.0), "y": np.arange(9.0) % 4, "kind": list("abc") * 3})
    with pytest.raises(ValueError, match="two columns of numbers"):
        GPRegressor(coordinates=given).fit(X, X.x)


def test_the_score_is_that_of_new_sites(rng):
    site, places = np.arange(40).repeat(8), rng.uniform(0, 10, (40, 2))
    table = pd.DataFrame(places[site], columns=["lon", "lat"])
    table["v"] = rng.normal(size=40)[site] + 0.1 * rng.normal(size=320)
    model = fit_table(table, "v")
    assert model.scores_["model"]["RMSE"] > 0.8 * table.v.std()
    assert model.predict(table[:1], True)[1] < 0.2 < 0.6 < model.predict(table[:1] + 0.4, True)[1]


@pytest.mark.parametrize("group", [None, "station"])
def test_a_network_has_its_own_map_each_day(rng, group):
    places = rng.uniform(0, 5, (30, 2))
    day, station = np.argwhere(np.ones((18, 30))).T
    table = pd.DataFrame(places[station], columns=["lon", "lat"]).assign(station=station)
    table["date"] = pd.Timestamp("2024-06-01") + pd.to_timedelta(day, "D")
    table["v"] = np.concatenate([field(rng, places, 8)[1] for _ in range(18)])
    train, new = table[station < 24], table[station >= 24]
    model = fit_table(train, "v", group=group, drop=None if group else "station")
    daily = train.groupby("date").v.mean()[new.date]
    assert rmse(model.predict(new.drop(columns="station")), new.v) < 0.7 * rmse(daily, new.v)


@pytest.fixture(scope="module")
def rain():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lon": rng.uniform(172, 188, 80), "lat": rng.uniform(-44, -36, 80)})
    table["rain"] = table.lon / 10 + np.sin(table.lat) + 0.1 * rng.normal(size=80)
    return fit_table(table.assign(lon=(table.lon + 180) % 360 - 180), "rain")


def test_a_grid_crosses_the_date_line_and_its_raster_has_each_value_in_its_place(rain, tmp_path):
    rasterio = pytest.importorskip("rasterio")
    grid = rain.predict_table(grid=0.5, above=18, output=tmp_path / "a.tif")
    assert (grid.lon.min(), grid.lon.max(), grid.lat[0], len(grid)) == (172, 188, -36, 33 * 17)
    some = grid.sample(400, random_state=0)
    rain.predict_table(some[["lat", "lon"]], above=18, output=tmp_path / "b.tif")
    for name, rows in ("a", grid), ("b", some):
        with rasterio.open(tmp_path / f"{name}.tif") as raster:
            assert raster.crs.to_epsg() == 4326 and raster.descriptions == tuple(grid.columns[2:])
            found = list(raster.sample(rows[["lon", "lat"]].to_numpy()))
            assert_allclose(found, rows.iloc[:, 2:], rtol=1e-6, atol=1e-30)
            assert raster.read(1, masked=True).count() == len(rows)


def test_what_is_no_grid_is_refused_and_nothing_is_written(rain, tmp_path):
    pytest.importorskip("rasterio")
    path, rows = tmp_path / "a.tif", pd.DataFrame({"lon": [175, 176, 177.37], "lat": -40})
    for cause, how in [
        ("does not go in even steps", {"rows": rows}),
        ("share a cell", {"rows": rows.iloc[[0, 0, 1]]}),
        ("limit is 10,000,000", {"grid": 1e-5}),
        ("crs='nowhere' is unknown", {"grid": 1, "crs": "nowhere"}),
        ("either a table", {"grid": 1, "rows": rows}),
    ]:
        with pytest.raises(ValueError, match=cause):
            rain.predict_table(**how, output=path)
    assert not list(tmp_path.iterdir())


def test_a_regions_mean_has_an_interval_however_many_cells_it_has(rain, monkeypatch):
    whole = rain.predict_table(grid=0.4, mean=True)
    monkeypatch.setattr("phimap.workflows.supervised.totals._MOST_OF_A_MAP", 300)
    sampled = rain.predict_table(grid=0.4, mean=True)
    assert whole.rain_predicted[0] == pytest.approx(
        rain.predict_table(grid=0.4).rain_predicted.mean()
    )
    assert_allclose(sampled, whole, atol=0.012)
    assert whole.rain_std[0] <= 1.05 * sampled.rain_std[0] < 0.05


@pytest.mark.slow
def test_the_command_writes_a_raster_and_a_report(rain, tmp_path):
    from typer.testing import CliRunner

    from phimap.cli import app

    pytest.importorskip("rasterio")
    phimap.save(rain, path := tmp_path / "m")
    result = CliRunner().invoke(app, ["predict", str(path), "--grid", "1", "-o", f"{path}.tif"])
    assert "Predicted 153 rows" in result.stderr and (tmp_path / "m.tif").exists()
    assert len(next(s for s in page_for(rain).sections if s.title == "Maps").pictures) == 3


def test_groups_that_cross_the_map_keep_their_own_effects(rng):
    X = pd.DataFrame(rng.uniform(0, 1, (300, 2)), columns=["x", "y"])
    crew = rng.integers(10, size=300)
    v = np.sin(4 * X.x) + 2 * rng.normal(size=10)[crew] + 0.1 * rng.normal(size=300)
    gp = GPRegressor().fit(X[:200], v[:200], groups=crew[:200])
    assert rmse(gp.predict(X[200:], groups=crew[200:]), v[200:]) < 0.14
