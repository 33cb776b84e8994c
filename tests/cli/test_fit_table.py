"""`fit_table` and `predict_table`, and what the commands gain through them."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import phimap

NEW = ["price_predicted", "price_std", "price_low", "price_high", "novelty"]


def saved(write, name):
    return lambda frame: (write(frame, name), name)[1]


FORMS = {
    "pandas": lambda frame: frame.set_axis([7] * len(frame)),
    "nullable": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "csv": saved(lambda f, name: f.to_csv(name, index=False), "f.csv"),
    "german": saved(
        lambda f, name: f.to_csv(name, sep=";", decimal=",", index=False, date_format="%d.%m.%Y"),
        "f.txt.gz",
    ),
    "parquet": saved(lambda f, name: f.astype({"town": "category"}).to_parquet(name), "f.parquet"),
    "excel": saved(lambda f, name: f.to_excel(name, index=False), "f.xlsx"),
}


@pytest.fixture(scope="module")
def mixed():
    """A table with every kind of column, and what its model says of it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(80) < 0.1, np.nan, rng.uniform(-2, 2, 80).round(3)),
            "rooms": rng.integers(1, 6, 80),
            "town": [f"town {i % 35}" for i in range(80)],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 40, 80), "D"),
            "lift": rng.random(80) < 0.5,
        }
    )
    frame["price"] = (frame.x.fillna(0) + frame.lift + 0.1 * rng.normal(size=80)).round(3)
    model = phimap.fit_table(frame, "price", seed=0)
    return frame, model, model.predict_table(frame)[NEW]


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.permutations(range(6)))
def test_any_form_of_a_table_in_any_order_gives_the_same_model(run, mixed, form, order):
    frame, model, expected = mixed
    table = FORMS[form](frame.iloc[:, order])
    assert_allclose(model.predict_table(table)[NEW], expected, atol=1e-9)
    if order != sorted(order):
        again = phimap.fit_table(table, "price", seed=0)
        assert_allclose(again.predict_table(frame)[NEW], expected, atol=1e-9)


def test_a_dict_is_a_row_and_a_frame_keeps_its_index(mixed):
    frame, model, expected = mixed
    for i in (0, frame.x.isna().argmax()):
        row = frame.iloc[i].to_dict() | {"sold": str(frame.sold[i].date())}
        assert_allclose(model.predict_table(row)[NEW], expected[i : i + 1], atol=1e-9)
    assert model.predict_table(frame[::-7]).index.equals(frame.index[::-7])
    with pytest.raises(TypeError, match="Make it a data frame"):
        model.predict_table(np.ones((2, 5)))


def test_the_function_is_the_command(run, table):
    said = run("fit t.csv --target price -o m --seed 0 --drop kind --missing=-999").stderr
    model = phimap.fit_table("t.csv", "price", output="p", seed=0, drop="kind", missing=-999)
    assert Path("m").read_bytes() == Path("p").read_bytes()
    assert f"{model.scores_.loc['RMSE', 'model']:.3g}" in said
    out, own = run("predict m t.csv --level 0.8").table, model.predict_table("t.csv", 0.8)
    assert list(out) == list(own)
    assert_allclose(out[NEW], own[NEW])


def test_the_version_has_one_home(run):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["tool"]["setuptools"]["dynamic"]["version"]["attr"] == "phimap.__version__"
    assert run("--version").stdout == f"phimap {phimap.__version__}\n"


@pytest.mark.filterwarnings("ignore:Every row is empty")
@pytest.mark.parametrize("share", [0, 0.05])
def test_a_gap_widens_the_bar_and_the_bar_still_holds(rng, share):
    a = rng.uniform(-2, 2, 900)
    table = pd.DataFrame({"a": a, "b": a + 0.5 * rng.normal(size=900)})
    table["y"] = np.sin(a) + table.b + (0.05 + 0.1 * table.b**2) * rng.normal(size=900)
    train, new = table[:600].assign(b=table.b[:600].mask(rng.random(600) < share)), table[600:]
    model = phimap.fit_table(train, "y", seed=0)
    whole, blank = model.predict(new, True)[1], model.predict_table(new.assign(b=np.nan))
    assert np.median(blank.y_std / whole) > 1.3
    assert blank.y.between(blank.y_low, blank.y_high).mean() > (0.85 if share else 0.9)
    assert_allclose(model.predict(new.assign(b=np.nan), return_std=True)[1], blank.y_std)


def test_rows_outside_the_training_range_get_a_warning(run, table):
    run("fit t.csv --target price -o m --seed 0")
    assert "Warning" not in run("predict m t.csv").stderr
    Path("far.csv").write_text("x,kind\n0,a\n2.5,b\n")
    said = run("predict m far.csv").stderr
    assert "outside the training range of 'x'" in said and "row 3: 'x' is 2.5" in said


def test_a_file_without_names_is_read_as_in_training_and_so_is_the_output(run, table):
    table.to_csv("t.csv", index=False, header=False)
    run("fit t.csv --header 0 --target column_3 -o m --seed 0")
    run("predict m t.csv -o out.csv")
    again = run("predict m out.csv").table
    assert len(again) == 300
    assert_allclose(again.column_3_predicted_, again.column_3_predicted)


def test_output_with_escaped_formulas_is_read_again(run, table):
    table.replace({"a": "@a"}).rename(columns={"x": "=x"}).to_csv("t.csv", index=False)
    run("fit t.csv --target price -o m --seed 0")
    run("predict m t.csv -o out.csv")
    again = run("predict m out.csv").table
    assert "'=x" in again
    assert_allclose(again.price_predicted_, again.price_predicted)


def test_a_gp_of_dates_from_python_reads_a_files_dates(run, rng):
    X = pd.DataFrame({"day": pd.date_range("2024-01-20", periods=20)})
    phimap.save(gp := phimap.GPRegressor().fit(X, np.sin(np.arange(20) / 3)), "m")
    X.to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    assert_allclose(run("predict m t.csv").table.y_predicted, gp.predict(X))


def test_an_option_that_the_command_lacks_is_named(table):
    with pytest.raises(TypeError, match=r"no option 'random_state'.*seed"):
        phimap.fit_table(table, "price", random_state=0)
