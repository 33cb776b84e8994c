"""Tables of patients, of many series, with limits and with error bars."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phimap


@pytest.fixture
def visits(run, rng):
    g = np.arange(60).repeat(6)
    frame = pd.DataFrame({"patient": [f"p{i}" for i in g], "dose": rng.uniform(0, 1, 360)})
    frame["level"] = 2 * frame.dose + rng.normal(size=60)[g] + 0.1 * rng.normal(size=360)
    frame.to_csv("v.csv", index=False)
    return frame


@pytest.fixture
def sales(run, rng):
    """Six series. One ends early, one has three rows, and one falls on months' ends."""
    months = pd.date_range("2019-01-01", periods=48, freq="MS")
    own = {(1, "a"): months[:40], (2, "b"): months[-3:], (3, "a"): months + pd.offsets.MonthEnd(0)}
    frames = []
    for store, item in [(s, i) for s in (1, 2, 3) for i in ("a", "b")]:
        dates = own.get((store, item), months)
        units = 100.0**store * (
            5 + np.sin(dates.month * np.pi / 6) + rng.normal(0, 0.1, len(dates))
        )
        frames.append(pd.DataFrame({"store": store, "item": item, "month": dates, "units": units}))
    (frame := pd.concat(frames)).to_csv("s.csv", index=False)
    return frame


@pytest.mark.parametrize(
    "command", ["fit v.csv -t level --group", "fit-rbm v.csv --markov 2 --epochs 1 --labels"]
)
def test_a_group_or_a_stage_in_two_spellings_is_warned_of(run, visits, command):
    visits[:30].assign(patient=["P1", "p1", "p2"] * 10).to_csv("v.csv", index=False)
    assert "'P1', 'p1', which count" in " ".join(run(f"{command} patient -o m").stderr.split())


@pytest.mark.slow
def test_both_kinds_of_group_are_scored_and_a_known_one_is_explained(run, visits):
    said = run("fit v.csv -t level --group patient --seed 0 -o m").stderr
    assert "in whole groups" in said
    assert "rows of known groups" in said
    scores = (model := phimap.load("m")).scores_.loc["RMSE"]
    assert scores["model, known groups"] < 0.2 < 0.6 < scores["model"]
    known, new = run("predict m v.csv --explain").table, model.predict_table(visits[["dose"]])
    assert_allclose(known.level_predicted, visits.level, atol=0.4)
    assert_allclose(known.level_predicted - known.level_from_group, new.level_predicted, atol=1e-4)
    assert_allclose(model.predict(visits.assign(patient=None)), new.level_predicted)
    run("report m -o r.html")


@pytest.mark.slow
def test_classes_have_groups(run, visits):
    model = phimap.fit_table(
        visits.assign(level=visits.level > 1), "level", group="patient", seed=0
    )
    truth = visits.level > 1
    assert (
        (model.predict(visits) == truth).mean()
        > 0.85
        > (model.predict(visits[["dose"]]) == truth).mean()
    )
    assert_allclose(model.predict_proba(visits)[:, 1], model.predict_table(visits).iloc[:, -2])


def test_each_series_goes_on_by_its_own_calendar_and_has_its_own_total(run, sales, tmp_path):
    said = run("fit s.csv -t units --group store --group item -o m").stderr
    assert "seasonal naive" in said
    assert "of the 6 series" in said
    ahead = run("predict m --ahead 12").table
    firsts = ahead.groupby(["store", "item"]).month.first()
    assert [firsts[1, "a"], firsts[2, "b"], firsts[3, "a"]] == [
        "2022-05-01",
        "2023-01-01",
        "2023-01-31",
    ]
    totals = run("predict m --ahead 12 --total").table
    assert_allclose(
        totals.units_predicted, ahead.groupby(["store", "item"]).units_predicted.sum(), 1e-5
    )
    assert (totals.units_low < 60 * 100.0**totals.store).all()
    assert (totals.units_high > 60 * 100.0**totals.store).all()
    with pytest.raises(ValueError, match="no column 'item'"):
        phimap.load("m").predict(sales.drop(columns="item"))
    run("report m -o r.html")
    assert "The worst series" in (tmp_path / "r.html").read_text("utf-8")


def test_a_cluster_shares_the_series(run, sales):
    distributed = pytest.importorskip("distributed")
    how = {"group": ["store", "item"], "time": "month"}
    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        model = phimap.fit_table(sales, "units", scheduler=cluster.scheduler_address, **how)
        assert cluster.scheduler.n_tasks > 0
    assert_allclose(model.predict(sales), phimap.fit_table(sales, "units", **how).predict(sales))


def test_series_that_were_not_named_are_pointed_out(run, sales):
    sales.assign(store="s" + sales.store.astype(str)).to_csv("s.csv", index=False)
    assert "--group 'item' --group 'store'" in run("fit s.csv -t units -o m").stderr


def test_short_groups_in_time_go_on_too(run, visits):
    model = phimap.fit_table(
        visits.assign(week=visits.index % 6), "level", group="patient", time="week", drop="dose"
    )
    ahead = model.predict_table(ahead=1)
    assert list(ahead.week) == [6] * 60
    assert_allclose(
        ahead.level_predicted, visits.groupby("patient", sort=False)["level"].mean(), atol=0.8
    )


def test_limits_in_cells_and_events_are_the_same_censoring(run, rng):
    x = rng.uniform(0, 2, 200).round(3)
    hours = np.exp(1 + x + 0.3 * rng.normal(size=200)).round(2)
    table = pd.DataFrame({"x": x, "hours": np.minimum(hours, 9.5), "failed": 1 * (hours < 9.5)})
    cells = np.where(
        table.failed, table.hours.astype(str), rng.choice([">9.5", "≥ 9.5", ">=9.5"], 200)
    )
    table[["x"]].assign(hours=cells).to_csv("t.csv", index=False)
    assert "are censored" in run("fit t.csv -t hours --seed 0 -o m").stderr
    by_cells, by_event = phimap.load("m"), phimap.fit_table(table, "hours", event="failed", seed=0)
    for model in by_cells, by_event:
        assert model.predict(pd.DataFrame({"x": [1.4]}))[0] == pytest.approx(
            np.exp(2.445), rel=0.12
        )
        assert model.scores_.loc["log loss", "model"] < model.scores_.loc["log loss", "baseline"]
    run("report m -o r.html")


@pytest.mark.parametrize("names", [["<=50K", ">50K"], ["<50", ">50"], ["<=20", "20 to 50", ">50"]])
def test_classes_with_signs_in_their_names_stay_classes(names):
    table = {"x": np.arange(30.0) % 7, "y": np.resize(names, 30)}
    assert set(phimap.fit_table(table, "y").classes_) == set(names)


def test_a_column_of_errors_sets_each_rows_interval(run, rng):
    table = pd.DataFrame({"x": rng.uniform(0, 1, 200), "sd": rng.choice([0.05, 1.0], 200)})
    table.assign(y=table.x + table.sd * rng.normal(size=200)).to_csv("t.csv", index=False)
    run("fit t.csv -t y --error sd -o m")
    assert_allclose(run("predict m t.csv").table.y_std, table.sd, atol=0.02)
    assert phimap.load("m").predict(table[["x"]], True)[1].max() < 0.05
    run("report m -o r.html")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit t.csv -t low --drop y -o m", "Every target is censored"),
        ("fit t.csv -t y --error e -o m", "'e' has '-1' in row"),
        ("fit t.csv -t y --event e -o m", "an event is 1"),
        ("fit t.csv -t y -t x -o m", "--target is given 2 times"),
    ],
)
def test_mistakes_are_named(run, line, cause):
    table = {"x": [1, 2, 4, 3], "y": [1, 2, 3, 5], "e": [1, 1, -1, 0], "low": ["<1", "<5"] * 2}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    assert cause in run(line, status=2).stderr


def test_an_unseen_category_looks_typical(visits):
    encoder = phimap.TableEncoder().set_output(transform="pandas").fit(visits[["patient"]])
    with pytest.warns(UserWarning, match="never saw"):
        both = encoder.transform(pd.DataFrame({"patient": ["p1", "new"]}))
    assert_allclose(*both["patient_frequency"])
