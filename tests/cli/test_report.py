import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

import phimap
from phimap.report import page_for
from phimap.workflows.supervised.inspection import Inspection
from phimap.workflows.supervised.summary import summary_of

HOSTILE = "<script>alert(1)</script> $\\oops{$ {{7*7}}"


def pictures(page):
    """Check that a page needs nothing else, and give the text of each figure."""
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:|#)", page)
    found = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.slow
def test_a_gps_page_has_its_figures_and_keeps_names_as_text(run, table, classes):
    table["price"] = np.where(table.price > 0.3, "<b>up", "down") if classes else table.price
    table.rename(columns={"x": HOSTILE}).to_csv("t.csv", index=False)
    run("fit t.csv --target price -o m --seed 0")
    page = run("report m").stdout
    for title in ("against actual", " hold?", "against novelty", "columns matter", "columns do"):
        assert f"{title}</h2>" in page
    assert ("Finding the rarer class</h2>" in page) == classes
    assert "&lt;script&gt;" in page and "{{7*7}}" in page
    assert sum("<script>alert" in text for text in pictures(page)) == 2


@pytest.mark.slow
def test_an_mcrbms_page_has_its_figures(run, table):
    table.assign(animal=[HOSTILE, "b"] * 150).to_csv("t.csv", index=False)
    run("fit-rbm t.csv --labels kind --group animal -o m --seed 0")
    page = run("report m").stdout
    for title in (
        "profiles",
        "Transitions",
        "over time",
        "labels",
        "the data",
        "Filters",
        "Training",
    ):
        assert f"{title}</h2>" in page
    assert len(pictures(page)) > 12


def test_the_inspection_finds_what_the_columns_truly_do(run, table, rng):
    table.assign(useless=rng.normal(size=300)).to_csv("t.csv", index=False)
    run("fit t.csv --target price -o m --seed 0")
    model = phimap.load("m")
    inspection = Inspection("price", model.gp, summary_of(model).held_out)
    kind, useless, x = inspection.importances()
    assert x > kind > 0.3 > 0.03 > useless
    effect = inspection.effect(2)
    assert np.std(effect.mean[:, 0] - np.sin(2 * effect.grid)) < 0.04
    assert ((effect.low < effect.mean) & (effect.high - effect.mean < 0.2)).all()
    errors = inspection.held.said["predicted"] - inspection.held.y
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(inspection.held.scores.measures["RMSE"][0])


@pytest.mark.parametrize(
    ("names", "axes"), [(["Lat", "depth", "site_lon"], "site_lon.*Lat"), (["v", "u"], "v.*u")]
)
def test_two_coordinates_get_maps(rng, names, axes):
    table = pd.DataFrame(rng.uniform(0, 1, (19, len(names))), columns=names)
    page = page_for(phimap.fit_table(table.assign(z=table.sum(axis=1)), "z", seed=0)).html()
    mean, deviation = pictures(page)
    assert re.search(f"{axes}.*mean of z", mean, re.DOTALL) and "deviation of z" in deviation


@pytest.mark.slow
def test_a_dates_effect_shows_no_false_dips(rng):
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, 200), "D")
    busy = np.sin(2 * np.pi * day.day_of_year / 365) + 0.2 * rng.normal(size=200) > 0
    model = phimap.fit_table({"day": day, "busy": busy}, "busy", seed=0)
    assert (
        np.ptp(Inspection("price", model.gp, summary_of(model).held_out).effect(0).mean[:, 1]) < 0.2
    )


@pytest.mark.slow
def test_the_report_answers_what_a_colleague_asks(run, rng):
    table = pd.DataFrame(rng.uniform(-1, 1, (300, 3)), columns=["a", "b", "c"])
    table["y"] = 3 * table.a * table.b + np.sin(3 * table.c) + 0.2 * rng.normal(size=300)
    model = phimap.fit_table(table, "y", output="m", seed=0)
    held = summary_of(model).held_out
    inspection = Inspection("y", model.gp, held)
    strengths = inspection.interactions([0, 1, 2])
    assert strengths[0, 1] == pytest.approx(1 / table.y.std(), rel=0.25)  # 3ab has a spread of 1
    assert max(strengths[0, 2], strengths[1, 2]) < 0.1
    errors = cross_val_predict(LinearRegression(), table.drop(columns="y"), table.y) - table.y
    assert held.scores.linear == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.05)
    page = run("report m").stdout
    assert re.search(r"RMSE is [\d.]+, and this model&#39;s is [78]\d% lower", page)
    assert 0.16 < float(re.search(r"standard deviation of ([\d.]+):", page)[1]) < 0.24
    worst = held.rows[np.argmax(np.abs(held.y - held.said["predicted"]))]
    assert re.search(r"most wrong</h2>.*?<td[^>]*>(\d+)<", page, re.DOTALL)[1] == worst
