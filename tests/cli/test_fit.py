"""``phimap fit`` and ``phimap predict``."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import phimap

FIT = "fit t.csv --target price -o m.phimap --seed 0"
NEW = ["price_predicted", "price_std", "price_low", "price_high", "novelty"]


def figures(result, measure):
    return [float(value) for value in re.findall(rf"{measure} +([\d.]+)", result.stderr)]


@pytest.mark.slow
def test_a_fit_is_scored_and_predicts_as_it_does_in_python(run, table):
    result = run(FIT)
    assert not result.stdout and "Regression of 'price' on 300 rows" in result.stderr
    assert 0.07 < figures(result, "RMSE")[0] < 0.14 and figures(result, "coverage")[0] > 85
    new = table[["kind", "x"]][::-1].assign(note="as typed")
    new.to_parquet("new.parquet")
    out, model = run("predict m.phimap new.parquet").table, phimap.load("m.phimap")
    assert list(out) == ["kind", "x", "note", *NEW]
    expected = [*model.predict(new, True), *model.predict_interval(new), model.novelty(new)]
    assert_allclose(out[NEW].T, expected)
    assert_allclose(out.x, new.x)
    assert model.sample_y(new[:4], 3, random_state=0).shape == (4, 3)
    assert len(model.gp._model.rows) == 300


def test_a_seed_repeats_the_file(run, table):
    run(FIT)
    first = Path("m.phimap").read_bytes()
    run(FIT)
    assert Path("m.phimap").read_bytes() == first


@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1], [False, True]])
@pytest.mark.slow
def test_two_values_are_classes_and_keep_their_type(run, table, labels):
    table.assign(price=np.take(labels, table.price > 0.3)).to_csv("t.csv", index=False)
    assert figures(run(FIT), "accuracy")[0] > 85
    out = run("predict m.phimap t.csv").table
    assert (out.price_predicted == out.price).mean() > 0.9
    assert_allclose(out.filter(like="price_probability_").sum(axis=1), 1)
    assert phimap.load("m.phimap").classes_.tolist() == labels


@pytest.mark.slow
def test_the_task_can_be_told(run, table):
    table.assign(price=table.price.round()).to_csv("t.csv", index=False)
    assert "Regression" in run(FIT).stderr
    assert "into 4 classes" in run(FIT + " --task classification").stderr


@pytest.mark.slow
def test_rows_without_a_target_are_counted_and_still_predicted(run, table):
    table.loc[:6, "price"], table.loc[7:9, "price"] = np.nan, -99
    table.to_csv("t.csv", index=False)
    assert "give --missing=-99" in run(FIT).stderr
    assert "Left out 10 rows without a target" in run(FIT + " --missing -99").stderr
    assert run("predict m.phimap t.csv").table.price_predicted.notna().sum() == 300


@pytest.mark.slow
def test_a_give_away_is_named_until_it_is_dropped(run, table):
    table.assign(cents=100 * table.price).to_csv("t.csv", index=False)
    assert "--drop 'cents'" in run(FIT).stderr
    assert "Warning" not in run(FIT + " --drop cents").stderr


def test_groups_are_held_out_whole(run, rng):
    site = np.repeat(np.arange(40), 8)
    x, price = rng.normal(size=(2, 40))[:, site] + [[0.001], [0.1]] * rng.normal(size=(2, 320))
    pd.DataFrame({"site": site, "x": x, "price": price}).to_csv("t.csv", index=False)
    assert figures(run(FIT + " --group site"), "RMSE")[0] > 0.6
    assert figures(run(FIT + " --drop site"), "RMSE")[0] < 0.6


def test_a_row_of_weight_zero_is_never_seen(run, table):
    table["w"] = np.tile([1, 2, 0], 100)
    table.assign(price=table.price.where(table.w > 0, 50)).to_csv("t.csv", index=False)
    assert figures(run(FIT + " --weight w"), "RMSE")[0] < 0.2
    assert run("predict m.phimap t.csv").table.price_predicted.max() < 3


@pytest.mark.slow
def test_the_latest_rows_show_a_drift_that_held_out_rows_hide(run, table):
    table["day"] = pd.date_range("2024-01-01", periods=300)
    table["price"] += np.clip(np.arange(300) - 270, 0, None) / 10
    table.to_csv("t.csv", index=False)
    assert "a forecast of" in run(FIT).stderr
    result = run(FIT + " --time day --drop day")
    assert "the latest 30 rows" in result.stderr and figures(result, "RMSE")[1] > 1.2


@pytest.mark.slow
def test_learned_features_go_under_the_gp(run, table):
    assert figures(run(FIT + " --learn-features"), "RMSE")[0] < 0.2
    model = phimap.load("m.phimap")
    assert len(model.gp._feature_names) == 4 + len(model.rbm.get_feature_names_out())
    assert_allclose(run("predict m.phimap t.csv").table.price_predicted, model.predict(table))


@pytest.mark.parametrize("n_rows", [2, 19])
def test_a_few_rows_give_a_model_and_no_score(run, table, n_rows):
    table[:n_rows].to_csv("t.csv", index=False)
    assert "has not been scored" in run(FIT + " --task regression").stderr
    assert "too few rows" in run("report m.phimap").stdout


@pytest.mark.parametrize(
    "options",
    [
        "--correction variance",
        *(pytest.param(o, marks=pytest.mark.slow) for o in ("", "--task classification")),
    ],
)
@pytest.mark.slow
def test_a_table_past_the_sample_streams_through_a_file(run, rng, monkeypatch, options):
    monkeypatch.setattr("phimap.tables.scan._SAMPLED_CELLS", 1)
    monkeypatch.setattr("phimap.tables.readers.files._CHUNK_CELLS", 3000)
    x = rng.uniform(-2, 2, 5000)
    price = np.sin(2 * x) + 0.1 * rng.normal(size=5000)
    if "task" in options:
        price = np.r_[np.where(price > 0, "up", "down")[:-1], ["rare"]]
    pd.DataFrame({"x": x, "price": price}).to_csv("t.csv", index=False)
    result = run(f"{FIT} {options}")
    assert "on 5,000 rows" in result.stderr and "sample of 2,000" in result.stderr
    run("predict m.phimap t.csv -o out.parquet")
    out = pd.read_parquet("out.parquet")
    assert_allclose(out.x.astype(float), x)
    if "task" in options:
        assert "price_probability_rare" in out and (out.price_predicted == price).mean() > 0.95
    else:
        assert np.std(out.price_predicted - np.sin(2 * x)) < 0.02
        assert 92 < figures(result, "coverage")[0] < 98


@pytest.mark.slow
def test_models_from_python_predict_too(run, table):
    pipeline = make_pipeline(phimap.TableEncoder(), phimap.GPRegressor(random_state=0))
    for model, X in (pipeline, table[["x", "kind"]]), (phimap.GPRegressor(), table[["x"]]):
        phimap.save(model.fit(X, table.price), "m.phimap")
        assert_allclose(run("predict m.phimap t.csv").table.y_predicted, model.predict(X))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv --target prize -o m", "Did you mean 'price'"),
        ("fit none.csv --target price -o m", "none.csv: No such file"),
        ("fit t.csv --target price -o t.csv", "would overwrite"),
        ("fit t.csv --target price -o no/m", "no folder"),
        ("fit t.csv --target price -o m --drop x --drop kind", "No column is left"),
        ("fit t.csv --target price -o m --weight price", "is the target"),
        ("fit t.csv --target price -o m --weight x", "a weight is a number of at least 0"),
        ("fit t.csv --target kind -o m --task regression", "not a number"),
        ("fit t.csv --target price -o m --memory lots", "not a budget"),
        ("predict t.csv t.csv", "not a phimap model"),
    ],
)
def test_a_mistake_is_one_sentence_and_writes_nothing(run, table, line, message):
    result = run(line, status=2)
    assert message in result.stderr and not result.stdout
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_users_text_stays_text_on_the_terminal_and_in_a_spreadsheet(run, table):
    names = {"x": "[bold]x\x1b[2J", "kind": '=HYPERLINK("a"); DROP TABLE t; --'}
    table.assign(kind=table.kind.replace({"a": "@SUM(A1)"})).rename(columns=names).to_csv(
        "t.csv", index=False
    )
    said = run(FIT).stderr
    assert "[bold]x\\x1b[2J" in said and "\x1b" not in said
    out = run("predict m.phimap t.csv").table
    assert set(out["'" + names["kind"]]) == {"'@SUM(A1)", "b", "c"}
    assert_allclose(out.iloc[:, 0], table.x)


def test_a_bad_row_leaves_the_earlier_output_and_a_taken_name_is_kept(run, table):
    run(FIT)
    run("predict m.phimap t.csv -o out.csv")
    assert "novelty_" in run("predict m.phimap out.csv").table
    before = Path("out.csv").read_bytes()
    Path("bad.csv").write_text("x,kind\n1,a\n2,a\nthree,b\n")
    assert "'three' in row 4" in run("predict m.phimap bad.csv -o out.csv", status=2).stderr
    assert Path("out.csv").read_bytes() == before
