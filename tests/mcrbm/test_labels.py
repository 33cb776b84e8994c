"""States with few labels, states of variance, and odd groups and times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phimap
from phimap import LatentStates, MarkovStates, McRBM


@pytest.fixture
def staged(rng):
    stages = rng.integers(0, 3, 60).repeat(20)
    codes = np.clip(
        np.eye(3)[stages].repeat(2, axis=1) * 0.4 + rng.normal(0.3, 0.2, (1200, 6)), 0, 1
    )
    return codes, np.array(["W", "NR", "R"], object)[stages]


@pytest.mark.parametrize("step", [1, 41])
@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_few_labels_name_all_the_rows_and_change_no_state(staged, step, gap, tmp_path):
    codes, stages = staged
    y = [stage if i % step == 0 else gap for i, stage in enumerate(stages)]
    phimap.save(MarkovStates(4, 0).fit(codes, y), tmp_path / "m")
    p = (states := phimap.load(tmp_path / "m")).label_probabilities(codes)
    assert list(states.classes_) == ["NR", "R", "W"]
    assert states.table_.sum() == len(stages[::step])
    assert_allclose(p.sum(axis=1), 1)
    assert np.mean(states.classes_[p.argmax(axis=1)] == stages) > 0.98
    assert_array_equal(states.predict(codes), MarkovStates(4, 0).fit(codes).predict(codes))


def test_a_label_that_no_state_stands_for_is_found(staged):
    codes, stages = staged
    states = MarkovStates(2, 0).fit(codes, stages)
    assert (
        np.mean(states.classes_[states.label_probabilities(codes).argmax(axis=1)] == stages) > 0.98
    )


def test_one_class_none_and_numbers_with_gaps(staged):
    codes, y = staged[0], np.full(1200, np.nan)
    with pytest.raises(ValueError, match="without labels"):
        MarkovStates(2, 0).fit(codes, y).label_probabilities(codes)
    y[5] = 2
    assert_allclose(MarkovStates(2, 0).fit(codes, y).label_probabilities(codes), 1)
    assert set(LatentStates().fit(codes, y).state_labels_) == {2}


@pytest.mark.parametrize("seed", range(2))
def test_states_that_differ_only_in_variance(seed):
    rng = np.random.default_rng(seed)
    loud = np.cumsum(rng.random(4000) < 0.02) % 2
    X = rng.normal(size=(4000, 1)) * (1 + 3 * loud[:, None])
    codes = McRBM(random_state=seed).fit_transform(X)
    right = np.mean(MarkovStates(2, seed).fit(codes).predict(codes) == loud)
    assert max(right, 1 - right) > 0.96


def test_many_patterns_give_a_usable_number_of_states(rng):
    codes = rng.random((3000, 30))
    assert LatentStates().fit(codes).n_states_ == 100
    assert LatentStates(min_count=1).fit(codes).n_states_ == 3000


def test_times_with_a_zone_cross_a_change_of_the_clocks(staged):
    time = pd.date_range("2024-03-31", periods=1200, freq="30s", tz="Europe/Berlin")
    states = MarkovStates(2, 0).fit(staged[0], time=pd.Series(time))
    assert states.transitions(staged[0], time=time).sum() == 1199


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        ({"time": np.arange(1200) // 2}, "Times repeat within a group, as in row 1"),
        ({"groups": ["a", None] * 600}, "groups is None or NaN in row 1"),
    ],
)
def test_repeated_times_and_missing_groups_are_named(staged, about, cause):
    with pytest.raises(ValueError, match=cause):
        MarkovStates(2, 0).fit(staged[0], **about)
