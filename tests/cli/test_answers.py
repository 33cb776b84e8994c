"""What ``predict`` and ``score`` can be asked, and labels and cells as people write them."""

import json
import os
import stat

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import phimap
from phimap.data.atomic import replacing


def test_quantiles_chances_and_shares_are_the_models_own(run, table):
    run("fit t.csv -t price -o m")
    said = run("predict m t.csv --quantile 0.1 --quantile .975 --above 1").table
    model = phimap.load("m")
    assert_allclose(said["price_quantile_0.1"], model.predict_quantiles(table, 0.1)[:, 0])
    assert_allclose(said["price_quantile_0.975"], said.price_high)
    assert_allclose(said.price_above_1, 1 - model.predict_cdf(table, 1), atol=1e-12)
    table[:6].to_csv("few.csv", index=False)
    shares = run("predict m few.csv --explain").table.filter(like="price_from_")
    assert list(shares) == ["price_from_base", "price_from_kind", "price_from_x"]
    assert_allclose(shares.sum(axis=1), said.price_predicted[:6], atol=1e-9)
    assert_allclose(
        shares.price_from_kind, (table.kind[:6] == "b") - np.mean(table.kind == "b"), atol=0.1
    )
    assert "two classes" in run("predict m t.csv --threshold 0.2", 2).stderr
    assert "--quantile takes a probability" in run("predict m t.csv --quantile 90", 2).stderr
    with pytest.raises(ValueError, match=r"^quantile= takes a probability"):
        model.predict_table(table, quantile=90)

    found = json.loads(run("score m t.csv --json", as_table=False).stdout)
    assert found["RMSE"] == pytest.approx(
        metrics.root_mean_squared_error(table.price, said.price_predicted)
    )
    assert found["rows"] == 300 and found["baseline"]["RMSE"] > 5 * found["RMSE"]
    assert "95% coverage" in run("score m t.csv", as_table=False).stdout


def test_the_rarer_class_has_a_threshold_and_its_own_scores(run, table, rng):
    table["price"] = np.where(table.price + 0.4 * rng.normal(size=300) > 1.3, "dear", "fair")
    table.to_csv("t.csv", index=False)
    assert all(name in run("fit t.csv -t price -o m").stderr for name in ("ROC AUC", "recall"))
    said, is_dear = run("predict m t.csv --threshold 0.2").table, table.price == "dear"
    assert ((said.price_predicted == "dear") == (said.price_probability_dear >= 0.2)).all()
    found, p = (
        json.loads(run("score m t.csv --json", as_table=False).stdout),
        said.price_probability_dear,
    )
    assert found["ROC AUC"] == pytest.approx(metrics.roc_auc_score(is_dear, p))
    assert found["precision"] == pytest.approx(metrics.precision_score(is_dear, p > 0.5))
    assert found["recall"] == pytest.approx(metrics.recall_score(is_dear, p > 0.5))
    table.assign(price="free").to_csv("t.csv", index=False)
    assert "none of the model's classes" in run("score m t.csv", 2).stderr


def test_labels_of_groups_stay_as_they_were_written(run, rng):
    names = ["1.1", "1.10", "02134", "NA", "x", "y"]
    table = pd.DataFrame({"site": np.repeat(names, 8), "x": rng.random(48)})
    table["v"] = np.repeat(10 * np.arange(6), 8) + 0.1 * rng.normal(size=48)
    table.to_csv("t.csv", index=False)
    run("fit t.csv -t v --group site -o m")
    assert_allclose(run("predict m t.csv").table.v_predicted, table.v, atol=0.5)
    model = phimap.load("m")
    assert model.predict(pd.DataFrame({"site": [2134], "x": 0.5})) == pytest.approx(20, abs=0.5)
    with pytest.warns(match="no group that training saw.*'xx'"):
        model.predict(table.assign(site="xx"))
    with pytest.warns(match="Did you mean 'stie'"):
        model.predict(table.rename(columns={"site": "stie"}))
    with pytest.warns(match="Every row is empty in 'x'"):
        model.predict(table.assign(x=np.nan))


def test_one_long_label_costs_only_its_own_length(tmp_path, rng):
    sizes = []
    for first in ("a", "a" * 20_000):
        table = pd.DataFrame({"g": np.repeat([first, *map(str, range(59))], 2), "t": [0, 1] * 60})
        table["v"] = np.arange(120) // 2 % 7 + 0.1 * np.sin(np.arange(120))
        phimap.fit_table(table, "v", group="g", time="t", output=tmp_path / "m")
        sizes.append(os.path.getsize(tmp_path / "m"))
    assert sizes[1] - sizes[0] < 100_000


def test_events_and_limits_are_read_or_explained(run, rng):
    table = pd.DataFrame({"x": rng.random(40), "days": rng.normal(30, 3, 40).round(1)})
    table.assign(ended=["yes", "No"] * 20).to_csv("t.csv", index=False)
    assert "50% of the targets are censored" in run("fit t.csv -t days --event ended -o m").stderr
    assert "log loss" in run("score m t.csv", as_table=False).stdout
    table.assign(ended=1, days=table.days.mask(table.index == 7, -12)).to_csv("t.csv", index=False)
    assert (
        "in row 9, but a time to an event" in run("fit t.csv -t days --event ended -o m", 2).stderr
    )
    for word in "ND", "<LOD":
        table.assign(days=table.days.astype(str).mask(table.index < 8, word)).to_csv(
            "t.csv", index=False
        )
        assert "censored value. Write the limit" in run("fit t.csv -t days -o m", 2).stderr


@pytest.mark.parametrize("name", ["map.png", "map.nc", "a.json", "a.json.gz"])
def test_a_table_is_never_written_under_another_formats_name(run, name):
    phimap.save(phimap.GPRegressor().fit([[0.0], [1.0]], [0, 1]), "m")
    pd.DataFrame({"x": [0.5]}).to_csv("t.csv", index=False)
    assert "Cannot write" in run(f"predict m t.csv -o {name}", 2).stderr and not os.path.exists(
        name
    )


def test_the_draft_of_a_private_file_is_private(tmp_path):
    (path := tmp_path / "m").touch(0o600)
    with replacing(path) as draft:
        draft.write_text("secret")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_a_suggested_level_that_looks_like_a_formula_stays_one_level():
    runs = pd.DataFrame({"drug": ["+Dox", "-Dox", "'+Dox", "'-Dox"], "dose": [1.5, 2, 3, 4]})
    found = phimap.suggest_table(runs.assign(y=[1.0, 2, 3, 1]), "y:max")
    assert found.attrs["columns"]["drug"] == "one of '+Dox', '-Dox'"
