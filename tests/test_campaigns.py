"""Whole campaigns by ``suggest_table``."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm, qmc

from phimap import GPRegressor, suggest_table
from phimap.gp.decisions.improvement import _without
from phimap.workflows.experiments.sums import sums_in


def campaign(measure, columns, target, rounds, n, seed=0, **options):
    runs = pd.DataFrame(columns=columns)
    for k in range(rounds):
        rows = suggest_table(runs, target, n=n, seed=100 * seed + k, **options)
        rows = rows.assign(**measure(rows))[columns]
        runs = pd.concat([runs, rows], ignore_index=True) if k else rows
    return runs


def test_a_first_design_is_more_even_than_random_rows():
    box = dict.fromkeys("abc", (0.0, 1.0))
    levels = {"oil": ["olive", "rape", "1,4-dioxane", "corn"]}
    empty = {name: [] for name in [*box, "oil", "y"]}
    rows = suggest_table(empty, "y", n=16, bound=box, levels=levels, seed=0)
    assert list(rows) == [*box, "oil"] and rows.oil.value_counts().between(3, 5).sum() == 4
    random = [qmc.discrepancy(each) for each in np.random.default_rng(0).random((100, 16, 3))]
    assert qmc.discrepancy(rows[list(box)]) < min(random)


@pytest.mark.parametrize("n_runs", [0, 1, 2])
def test_a_column_without_a_range_is_named(n_runs):
    runs = pd.DataFrame({"a": [1.5, 2.5], "b": 7, "y": [1, 2]})[:n_runs]
    with pytest.raises(ValueError, match="no range for 'b'"):
        suggest_table(runs, "y", bound="a=0:3")
    rows = suggest_table(runs, "y", bound=["a=0.0:3.0", "b=1:9"], n=5, seed=0)
    assert rows.b.dtype == int and np.ptp(rows.a) > 1.5


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 20), st.integers(8, 60), st.booleans()), min_size=3, max_size=6
    ),
    st.floats(0.25, 0.75),
    st.sampled_from([0, 5]),
)
def test_sums_hold_with_bounds_and_whole_numbers(parts, share, n_runs):
    bound = {
        f"x{j}": (low, low + width + (0 if whole else 0.5))
        for j, (low, width, whole) in enumerate(parts)
    }
    low, high = np.transpose(list(bound.values()))
    total = round(low.sum() + share * (high - low).sum())
    how = {"bound": bound, "sum": {tuple(bound): total}, "seed": 0}
    runs = pd.DataFrame(columns=[*bound, "y"])
    if n_runs:
        runs = suggest_table(runs, "y", n=n_runs, **how).assign(y=lambda t: t.x0 - t.x1)
    rows = suggest_table(runs, "y", n=3, **how)[list(bound)]
    np.testing.assert_allclose(rows.sum(axis=1), total, rtol=1e-9)
    assert ((low <= rows) & (rows <= high)).all(axis=None) and not rows.duplicated().any()
    assert [dtype.kind == "i" for dtype in rows.dtypes] == [whole for *_, whole in parts]


def test_a_sum_that_all_runs_show_is_kept_and_told():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.dirichlet([2] * 3, 8).round(2), columns=list("abc"))
    runs = runs.assign(heat=rng.uniform(0, 1, 8), y=runs.a + runs.b)
    rows = suggest_table(runs, "y:max", n=4, seed=0)
    np.testing.assert_allclose(rows.a + rows.b + rows.c, 1)
    assert "The sum of 'a', 'b', 'c' is kept at 1." in rows.attrs["notes"]


def test_sums_are_found_where_they_are_and_nowhere_else():
    rng = np.random.default_rng(0)
    shares = [7.5 * rng.dirichlet([1] * 2, 9), 100 * rng.dirichlet([1] * 3, 9)]
    found = sums_in(np.hstack([*shares, rng.random((9, 2)) / 2]), list(range(7)))
    assert found == [([2, 3, 4], 100), ([0, 1], 7.5)]
    assert not any(sums_in(rng.random((4, 6)), list(range(6))) for _ in range(30))


def test_three_decades_are_searched_by_the_logarithm():
    def measure(rows):
        return {"y": (np.log10(rows.rate) + 4) ** 2}

    runs = campaign(measure, ["rate", "y"], "y", 4, 3, bound="rate=1e-6:0.1")
    assert runs.y.min() < 0.01
    assert "'rate' is searched by its logarithm." in suggest_table(runs, "y").attrs["notes"]


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_best_of_forty_categories_is_found(repeats):
    rng, names = np.random.default_rng(0), [f"k{j:02}" for j in range(40)] * repeats
    runs = pd.DataFrame({"kind": names, "x": rng.random(len(names))})
    runs["y"] = 5 * (runs.kind == "k39") + runs.x + 0.1 * rng.normal(size=len(runs))
    how = {"categorical": "kind"} if repeats == 1 else {}
    assert suggest_table(runs, "y:max", seed=0, **how).kind[0] == "k39"


@pytest.mark.slow
def test_a_limit_that_no_run_has_met_is_reached():
    def measure(rows):
        return {"y": rows.a + rows.b, "cost": (rows.a - 0.2) ** 2 + (rows.b - 0.3) ** 2}

    how = {"bound": dict.fromkeys("ab", (0.0, 1.0)), "limit": "cost=:0.005"}
    runs = campaign(measure, ["a", "b", "y", "cost"], "y:max", 6, 4, **how)
    assert runs.cost[:4].min() > 0.005 and runs.y[runs.cost <= 0.005].max() > 0.58  # of 0.6


def test_the_chance_of_a_limit_is_the_share_of_measurements_that_meet_it():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    runs = pd.DataFrame({"x": x, "y": x, "cost": x + 0.1 * rng.normal(size=300)})
    offered = {"x": [0.3, 0.45, 0.55]}
    rows = suggest_table(
        runs, "y:max", limit={"cost": (None, 0.5)}, candidates=offered, n=3, seed=0
    )
    np.testing.assert_allclose(rows.chance_within_limits, norm.cdf(0.5, rows.x, 0.1), atol=0.07)


def test_a_batch_spreads_along_the_front_and_the_runs_on_it_are_named():
    runs = pd.DataFrame(qmc.LatinHypercube(2, rng=0).random(12), columns=["a", "b"])
    runs = runs.assign(gain=runs.a - runs.b, cost=runs.a**2 + runs.b)  # the front is b = 0
    box = dict.fromkeys("ab", (0.0, 1.0))
    rows = suggest_table(runs, ["gain:max", "cost"], n=5, bound=box, seed=0)
    assert rows.b.max() < 0.05 and np.ptp(rows.a) > 0.4 and np.diff(np.sort(rows.a)).min() > 0.05
    front = [
        i for i, r in runs.iterrows() if not ((runs.gain > r.gain) & (runs.cost < r.cost)).any()
    ]
    assert sorted(rows.attrs["front"]) == front


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(0, 999))
def test_the_boxes_tile_what_no_row_dominates(d, seed):
    points = np.random.default_rng(seed).integers(0, 5, (6, d)).astype(float)
    low, high = _without(np.array([[np.zeros(d)], [np.full(d, np.inf)]]), points)
    cells = np.array(list(product(np.arange(5) + 0.5, repeat=d)))[:, None]
    is_free = ~(cells < points).all(axis=2).any(axis=1)
    np.testing.assert_array_equal(((low < cells) & (cells < high)).all(axis=2).sum(axis=1), is_free)


def test_failed_runs_steer_away_and_leave_the_model_alone():
    x = np.linspace(0, 1, 14)
    runs = pd.DataFrame({"x": x, "y": np.where(x > 0.6, "Failed", (10 - x).astype(str))})
    rows = suggest_table(runs, "y", n=2, seed=0)
    assert rows.x.between(0.4, 0.65).all() and rows.chance_of_success.between(0.1, 1).all()
    np.testing.assert_allclose(rows.y_predicted, 10 - rows.x, atol=0.02)
    with pytest.warns(UserWarning, match="taken for a failure"):
        marked = suggest_table(runs.replace("Failed", "1e6"), "y", n=2, seed=0)
    pd.testing.assert_frame_equal(marked, rows)


@pytest.mark.parametrize("y", [["failed"] * 4, ["failed", "failed", 1, None], [0, 0, 0, 0]])
def test_runs_that_say_little_still_get_new_rows(y):
    rows = suggest_table({"x": [0.1, 0.3, 0.6, 0.9], "y": y}, "y:max", n=3, seed=0)
    assert rows.x.nunique() == 3 and rows.notna().all(axis=None)


def test_a_straight_line_gets_different_rows():
    x = np.array([0, 0.2, 0.5, 0.7, 1])
    rows = suggest_table({"x": x, "y": [*x[:-1], None]}, "y:max", n=4, seed=0)
    assert np.diff(np.sort([*rows.x, 1])).min() > 0.009


def test_candidates_that_differ_in_a_constant_column_are_new():
    runs = pd.DataFrame({"x": [1, 2, 3], "vessel": "glass", "bar": 1, "y": [1, 3, 2]})
    offered = pd.DataFrame({"x": 2, "vessel": ["glass", "steel", "glass"], "bar": [1, 1, 5]})
    assert sorted(suggest_table(runs, "y", n=2, candidates=offered, seed=0).index) == [1, 2]


def test_suggested_rows_can_be_added_to_the_table_whole():
    runs = pd.DataFrame({"run": [1, 2, 3], "x": [0.1, 0.5, 0.9], "y": [1, 3, 2]})
    rows = suggest_table(runs, "y", n=2, seed=0)
    assert list(suggest_table(pd.concat([runs, rows]), "y", seed=0)) == list(rows)


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="the limit is 1,000"):
        suggest_table({"x": [], "y": []}, "y", n=1001)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        GPRegressor().fit([[0], [1], [2]], [1, 3, 2]).suggest(n=1001)
