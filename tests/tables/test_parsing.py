"""Typed values never go through text, and text has one stated reading."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from phimap import TableEncoder
from phimap.tables.options import Notation
from phimap.tables.parsing.dates import as_dates, days
from phimap.tables.parsing.numbers import numbers


@given(st.lists(st.decimals(-999, 999, places=3), min_size=1), st.sampled_from([",", ".", None]))
def test_a_typed_number_keeps_its_value_under_any_notation(cells, decimal):
    for kind in (Decimal, float):
        for text in ([], ["7"]):
            column = pd.Series([*map(kind, cells), *text], dtype=object)
            found = numbers(column, Notation(decimal=decimal))
            assert_array_equal(found, list(map(float, cells + text)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float32", "float32[pyarrow]", "float64"])
def test_a_code_for_a_gap_is_seen_in_any_precision(dtype):
    column = pd.Series([1.5, -999.9, 2.5], dtype=dtype)
    assert_array_equal(numbers(column, Notation(("-999.9",))), [1.5, np.nan, 2.5])


def test_a_code_for_a_gap_is_no_category_of_a_float32_column():
    table = pd.DataFrame({"a": np.float32([1, 2, -999.9] * 2)})
    names = TableEncoder(["a"], missing=[-999.9]).fit(table).get_feature_names_out()
    assert names.tolist() == ["a=1", "a=2", "a_missing"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mon Mar 04 2024 10:00:00 GMT+0300", "2024-03-04T07:00"),
        ("Mon Mar 04 2024 10:00:00 GMT-0500 (Eastern Standard Time)", "2024-03-04T15:00"),
        ("2024-03-04 10:00 UTC+3", "2024-03-04T07:00"),
        ("04/03/2024 10:00 GMT+05:30", "2024-03-04T04:30"),
        ("Mon, 04 Mar 2024 10:00:00 GMT", "2024-03-04T10:00"),
    ],
)
def test_a_zone_east_of_greenwich_is_ahead(text, expected):
    assert as_dates(days(pd.Series([text]), Notation(day_first=True))) == np.datetime64(expected)


@given(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)))
def test_a_year_of_two_digits_has_one_rule_in_every_spelling(date):
    spellings = ["%d/%m/%y", "%d.%m.%y", "%d %b %y", "%d-%b-%y", "%d%b%y", "%d %B %y 00:00"]
    found = days(pd.Series([date.strftime(s) for s in spellings]), Notation(day_first=True))
    assert (as_dates(found) == np.datetime64(date.date())).all()


def test_categories_that_are_spelt_nearly_alike_get_a_warning(recwarn):
    TableEncoder().fit(pd.DataFrame({"grade": ["A", "A+", "A-", "C++", "C", "1.5 a", "15 a"] * 3}))
    assert not recwarn
    with pytest.warns(UserWarning, match=r"'Anvers', 'ANVERS', 'Anvers\.', which count as diff"):
        TableEncoder().fit(pd.DataFrame({"island": ["Anvers"] * 6 + ["ANVERS", "Anvers."]}))


def test_another_input_is_never_suggested_for_an_absent_one():
    table = pd.DataFrame({"latitude": [1.0, 2], "longitude": [3.0, 5]})
    encoder = TableEncoder().fit(table)
    with pytest.raises(ValueError, match=r"no column 'latitude'\. There are"):
        encoder.transform(table[["longitude"]])
    with pytest.raises(ValueError, match="Did you mean 'latitud'"):
        encoder.transform(table.rename(columns={"latitude": "latitud"}))
