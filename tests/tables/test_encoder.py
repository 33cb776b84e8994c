import doctest
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

from phimap import TableEncoder
from phimap.tables import encoder


def encode(cells, name="a", **arguments):
    table = pd.DataFrame({name: cells})
    return TableEncoder(**arguments).set_output(transform="pandas").fit_transform(table)


@parametrize_with_checks([TableEncoder()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_example_in_the_docstring_is_true():
    assert doctest.testmod(encoder) == (0, 3)


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", "0.5"],
        ["1.234,5", "-2", "0,5"],
        ["1 234,50", "−2", ",5"],
        ["$1,234.50", "(2)", "50%"],
        [1234.5, "-2", " 0.5 "],
    ],
)
def test_numbers_in_any_notation_are_numbers(cells):
    assert encode(cells).a.tolist() == [1234.5, -2, 0.5]


def test_a_mark_that_no_cell_settles_needs_the_option():
    with pytest.raises(ValueError, match=r"'a' has '1,234' in row 0.*decimal=','"):
        encode(["1,234", "12"])
    assert encode(["1,234", "12"], decimal=",").a.tolist() == [1.234, 12]
    assert encode(["1,234", "12"], decimal=".").a.tolist() == [1234, 12]


def test_a_stray_word_is_an_error_until_it_is_declared():
    cells = ["1", "2", "9", "unknown"]
    with pytest.raises(ValueError, match=r"'a' has 'unknown' in row 3.*missing="):
        encode(cells)
    assert encode(cells, missing="unknown").iloc[2:4].to_numpy().tolist() == [[9, 0], [2, 1]]
    assert "a=unknown" in encode(cells, categorical=["a"])


def test_numbers_with_a_unit_do_not_pass_for_text():
    with pytest.raises(ValueError, match=r"'0.5 kg' in row 0.*unit"):
        encode([f"{i}.5 kg" for i in range(40)])


def test_a_declared_code_is_a_gap_however_it_is_written():
    assert encode(["1,5", "-200,0", "-200", "2,5"], missing=[-200]).a.tolist() == [1.5, 2, 2, 2.5]


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", None])
def test_dates_give_their_days_and_cycles(form):
    times = pd.date_range("2023-01-01", periods=700, freq="13h")
    found = encode(times.strftime(form) if form else times)
    assert_allclose(found.a, 19358 + np.arange(700) * 13 / 24)
    assert_allclose(found.a_day_cos, np.cos(2 * np.pi * times.hour / 24), atol=1e-8)
    assert_allclose(found.a_week_sin[:-168], found.a_week_sin[168:], atol=1e-8)
    assert "a_year_sin" in found


def test_only_cycles_that_the_dates_show_are_added():
    assert list(encode(pd.date_range("2023-01-01", periods=10, freq="7D"))) == ["a"]


def test_dates_in_either_order_need_the_option():
    with pytest.raises(ValueError, match="day_first=True or day_first=False"):
        encode(["01/02/1970", "01/03/1970"])
    assert encode(["01/02/1970", "01/03/1970"], day_first=True).a.tolist() == [31, 59]


def test_identifiers_text_and_constants_are_left_out_aloud(rng):
    table = pd.DataFrame(
        {
            "row": np.arange(1, 41),
            "patientID": rng.permutation(10**6)[:40],
            "note": [f"seen by doctor {i}" for i in range(40)],
            "site": "Ulm",
            "blank": np.nan,
            "day": np.arange(40),
            "price": rng.permutation(10**6)[:40],
        }
    )
    fitted = TableEncoder().fit(table)
    assert fitted.get_feature_names_out().tolist() == ["day", "price"]
    assert sum(text.startswith("left out") for text in fitted.summary_.values()) == 5
    assert "row" in TableEncoder(numeric=["row"]).fit(table).get_feature_names_out()


def test_new_tables_are_matched_by_name_and_surprises_are_told():
    fitted = TableEncoder().fit(
        pd.DataFrame({"x": [1.0, 2, 6, 2], "kind": list("aabc")}).loc[[0, 1, 2, 3] * 2]
    )
    new = pd.DataFrame({"other": 0, "Kind": ["b", "z"], "x": ["3", ""]})
    with (
        pytest.warns(UserWarning, match=r"never saw.*'z'"),
        pytest.warns(UserWarning, match="no gaps"),
    ):
        assert fitted.transform(new).tolist() == [[3, 0, 1, 0], [2, 0, 0, 0]]
    with pytest.raises(ValueError, match=r"no column 'kind'. Did you mean 'kinds'"):
        fitted.transform(new.rename(columns={"Kind": "kinds"}))


def test_many_categories_are_told_by_their_targets_without_a_leak(rng):
    codes, effects = rng.integers(200, size=3000), rng.normal(size=200)
    table, noise = pd.DataFrame({"town": [f"t{code}" for code in codes]}), rng.normal(size=3000)
    real = TableEncoder().fit_transform(table, effects[codes] + noise)
    assert real.shape[1] == 30 and np.corrcoef(real[:, -1], effects[codes])[0, 1] > 0.9
    assert abs(np.corrcoef(TableEncoder().fit_transform(table, noise)[:, -1], noise)[0, 1]) < 0.07


def test_too_many_categories_are_refused(monkeypatch):
    monkeypatch.setattr("phimap.tables.inference.MAX_CATEGORIES", 3)
    with pytest.raises(ValueError, match="4 categories; the limit is 3"):
        encode(list("abcd") * 3)


CELLS = st.one_of(
    st.none(),
    st.floats(),
    st.integers(),
    st.booleans(),
    st.datetimes(),
    st.text(max_size=6),
    st.text("0129.,-/: %eT", max_size=12),
)


@settings(max_examples=120)
@given(st.lists(CELLS, min_size=1, max_size=6), st.lists(CELLS, min_size=1, max_size=3))
@pytest.mark.slow
def test_any_cells_give_finite_numbers_or_an_error_about_the_column(cells, later):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            fitted = TableEncoder().fit(pd.DataFrame({"a": pd.Series(cells * 3, dtype=object)}))
            X = fitted.transform(pd.DataFrame({"a": pd.Series(cells + later, dtype=object)}))
        except ValueError as error:
            assert str(error).startswith(("Column 'a'", "No column is of use"))
        else:
            assert X.shape[0] == len(cells + later) and np.isfinite(X).all()
