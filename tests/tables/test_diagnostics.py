import numpy as np
import pandas as pd
import pytest

from phimap.tables.diagnostics import codes_for_gaps, target_leaks, warnings_of_codes
from phimap.tables.encoding import Encoding
from phimap.tables.options import Notation


@pytest.mark.parametrize(
    ("code", "is_told"), [(-200, True), (9999, True), (0, False), (500, False)]
)
def test_only_a_round_number_that_stands_apart_is_taken_for_a_code(rng, code, is_told):
    values = np.r_[rng.uniform(20, 80, 200), [code] * 5]
    assert [
        f"--missing={code}" in text for text in warnings_of_codes(codes_for_gaps({"a": values}))
    ] == [True] * is_told


def test_columns_that_fix_the_target_are_named_and_honest_ones_are_not(rng):
    table = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    table["kind"] = np.where(table.d > 0, "up", "down")
    fitted = Encoding.of(table, Notation(), {})

    def told(y):
        return " ".join(
            target_leaks(fitted.columns, fitted.parse(table, Notation()), np.asarray(y))
        )

    assert "from 'a', 'c'," in told(table.a - 3 * table.c)
    assert "from 'b'," in told(np.exp(table.b))
    assert "from 'd', 'kind'," in told(table.d > 0)
    assert not told(table.a + 0.1 * rng.normal(size=300)) and not told(table.a > table.b)
