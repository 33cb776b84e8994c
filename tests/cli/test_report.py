import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import phimap
from phimap.workflows.supervised.inspection import Inspection
from phimap.workflows.supervised.model import summary_of

HOSTILE = "<script>alert(1)</script> $\\oops{$ {{7*7}}"


def pictures(page):
    """Check that a page needs nothing else, and give the text of each figure."""
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:|#)", page)
    found = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.mark.parametrize("classes", [False, True])
def test_a_gps_page_has_its_figures_and_keeps_names_as_text(run, table, classes):
    table["price"] = np.where(table.price > 0.3, "<b>up", "down") if classes else table.price
    table.rename(columns={"x": HOSTILE}).to_csv("t.csv", index=False)
    run("fit t.csv --target price -o m --seed 0")
    page = run("report m").stdout
    for title in ("against actual", " hold?", "against novelty", "columns matter", "columns do"):
        assert f"{title}</h2>" in page
    assert "&lt;script&gt;" in page and "{{7*7}}" in page
    assert sum("<script>alert" in text for text in pictures(page)) == 2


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
    inspection = Inspection.of(model, summary_of(model).held_out)
    kind, useless, x = inspection.importances()
    assert x > kind > 0.3 > 0.02 > useless
    effect = inspection.effect(2)
    assert np.std(effect.mean[:, 0] - np.sin(2 * effect.grid)) < 0.04
    assert ((effect.low < effect.mean) & (effect.high - effect.mean < 0.15)).all()
    # This model has not seen the held-out rows, and gives the scores that the fit printed.
    errors = inspection.gp.predict(inspection.features(inspection.held.values)) - inspection.held.y
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(inspection.held.scores.measures["RMSE"][0])
