"""Counts, amounts and explanations by the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phimap

FIT = "fit t.csv --target y -o m --seed 0"


@pytest.fixture
def claims(run, rng):
    frame = pd.DataFrame({"age": rng.uniform(-1, 1, 120), "years": rng.uniform(0.2, 5, 120)})
    frame["y"] = rng.poisson(frame.years * np.exp(1.5 * frame.age))
    frame.to_csv("t.csv", index=False)
    return frame


def test_counts_are_found_and_no_end_of_an_interval_is_negative(run, claims):
    assert "The likelihood is counts" in run(FIT).stderr
    claims.assign(age=claims.age.mask(claims.index < 30)).to_csv("new.csv", index=False)
    out = run("predict m new.csv").table
    assert out.y_low.min() == 0 and not (out[["y_low", "y_high"]] % 1).any(axis=None)
    assert "The likelihood is normal." in run(FIT + " --likelihood normal").stderr


def test_a_count_is_proportional_to_its_exposure(run, claims):
    run(FIT + " --exposure years")
    out, model = run("predict m t.csv").table, phimap.load("m")
    assert np.std(np.log(out.y_predicted / out.years) - 1.5 * out.age) < 0.2
    assert_allclose(model.predict(claims.assign(years=3 * claims.years)), 3 * out.y_predicted)
    assert "at an exposure of 1" in run("report m").stdout
    Path("new.csv").write_text("age\n0\n")
    assert "no column 'years'" in run("predict m new.csv", status=2).stderr


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": -1}, "--likelihood counts", "'-1.0' in row 9, but a count is whole"),
        ({"y": 0.5}, "--exposure years", "'0.5' in row 9, but a count is whole"),
        ({"y": -1}, "--likelihood lognormal", "in row 9, but a lognormal"),
        ({"years": 0}, "--exposure years", "in row 9, but an exposure"),
        ({}, "--exposure years --likelihood normal", "An exposure is for counts"),
        ({}, "--likelihood counts --task classification", "not for classes"),
    ],
)
def test_what_a_likelihood_cannot_take_is_named(run, claims, change, options, message):
    claims = claims.astype(float)
    claims.loc[7, list(change)] = list(change.values())
    claims.to_csv("t.csv", index=False)
    assert message in run(f"{FIT} {options}", status=2).stderr


@pytest.mark.parametrize("odd", [-1, 0.5])
def test_one_row_that_is_no_count_settles_the_likelihood(claims, odd):
    table = claims.assign(y=np.r_[odd, claims.y[1:]])
    assert phimap.fit_table(table, "y", seed=0).gp.likelihood_ == ("normal", "power")[odd > 0]


def test_an_explanation_adds_up_under_the_tables_own_names(run, rng):
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, 60), "kernel": rng.choice(list("abc"), 60)})
    frame["y"] = 2 * frame.x + 3 * (frame.kernel == "b") + 0.3 * rng.normal(size=60)
    frame.to_csv("t.csv", index=False)
    run(FIT)
    out = run("predict m t.csv --explain").table
    assert_allclose(out.filter(like="y_from_").sum(axis=1), out.y_predicted)
    model = phimap.load("m")
    assert_allclose(out.y_from_x, 2 * (frame.x - frame.x.mean()), atol=0.4)
    assert_allclose(out.y_from_kernel, model.explain(frame).kernel)
    assert list(model.predict_table(frame, explain=True)) == list(out)
