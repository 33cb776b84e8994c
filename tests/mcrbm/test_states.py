import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phimap import LatentStates

CODES = {"a": [0.1, 0.1, 0.1], "b": [0.9, 0.5, 0.9], "c": [0.9, 0.1, 0.1], "d": [0.1, 0.9, 0.9]}


def codes(letters):
    return np.array([CODES[letter] for letter in letters])


@pytest.fixture
def states():
    return LatentStates().fit(codes("aaabb"))


def test_the_commonest_state_is_first_and_the_threshold_counts_as_on():
    states = LatentStates().fit(codes("cbbbaa"))
    assert states.predict(codes("bac")).tolist() == [0, 1, 2]
    assert states.counts_.tolist() == [3, 2, 1]
    assert states.codes_[0].all()
    assert LatentStates(0.95).fit(codes("cbbbaa")).n_states_ == 1


def test_rare_patterns_join_the_nearest_state_and_count_towards_its_rank():
    states = LatentStates(min_count=3).fit(codes("aaaabbbdd"))
    assert states.predict(codes("abcd")).tolist() == [1, 0, 1, 0]
    assert states.counts_.tolist() == [5, 4]


@given(st.integers(1, 70), st.integers(1, 3), st.integers(0, 99))
def test_each_row_goes_to_the_nearest_state_and_ties_to_the_commoner(n_units, min_count, seed):
    rng = np.random.default_rng(seed)
    train, new = rng.random((12, n_units))[rng.integers(12, size=40)], rng.random((20, n_units))
    states = LatentStates(min_count=min_count).fit(train)
    distances = ((new >= 0.5)[:, None] != states.codes_).sum(axis=2)
    np.testing.assert_array_equal(states.predict(new), distances.argmin(axis=1))
    np.testing.assert_array_equal(np.bincount(states.predict(train)), states.counts_)
    assert (np.diff(states.counts_) <= 0).all()


def test_labels_give_the_table_and_the_mutual_information():
    states = LatentStates().fit(codes("aaab"), ["wake", "wake", "rem", "rem"])
    assert states.classes_.tolist() == ["rem", "wake"]
    assert states.table_.tolist() == [[1, 2], [1, 0]]
    assert states.state_labels_.tolist() == ["wake", "rem"]
    nats = np.log(2 / 3) / 4 + np.log(4 / 3) / 2 + np.log(2) / 4
    assert states.mutual_information_ == pytest.approx(nats)
    assert states.normalized_mutual_information_ == pytest.approx(nats / np.log(2))
    assert not hasattr(states.fit(codes("ab")), "table_")


def test_transitions_never_join_two_animals(states):
    assert states.transitions(codes("aabb")).tolist() == [[1, 1], [0, 1]]
    assert states.transitions(codes("aabb"), list("xxyy")).tolist() == [[1, 0], [0, 1]]
    assert states.transitions(codes("aabb"), list("xyxy")).tolist() == [[0, 2], [0, 0]]


EPOCHS = np.array([0, 1, 2, 4, 5, 6])


@pytest.mark.parametrize(
    "time",
    [
        EPOCHS,
        EPOCHS.astype(np.uint8),
        EPOCHS * 0.1,
        4 * EPOCHS + [0, 0.02, -0.01, 0.03, 0, -0.02],
        np.datetime64("2020-01-01T00:00:00") + 4 * EPOCHS,
    ],
    ids=["epochs", "unsigned", "fractions", "jitter", "datetimes"],
)
def test_transitions_skip_a_break_whatever_the_order_of_the_rows(states, rng, time):
    order = rng.permutation(6)
    counts = states.transitions(codes("aabaab")[order], time=time[order])
    assert counts.tolist() == [[2, 2], [0, 0]]


def test_neither_many_breaks_nor_one_glitch_hides_the_sampling_interval(states):
    assert states.transitions(codes("abbbb"), time=[0, 1, 5, 9, 13]).tolist() == [[0, 1], [0, 0]]
    assert states.transitions(codes("a" * 31), time=[0.1, *range(0, 120, 4)])[0, 0] == 30


def test_epoch_numbers_that_restart_each_day_are_a_break(states):
    assert states.transitions(codes("aabaab"), time=[0, 1, 2, 0, 1, 2]).tolist() == [[2, 2], [0, 0]]


def test_animals_may_share_their_epoch_numbers(states):
    counts = states.transitions(codes("abbaab"), [1, 1, 1, 2, 2, 2], [0, 1, 2, 0, 1, 3])
    assert counts.tolist() == [[1, 1], [0, 1]]


def test_occupancy_is_each_animals_share_of_rows(states):
    assert states.occupancy(codes("aaab")).tolist() == [0.75, 0.25]
    assert states.occupancy(codes("aaab"), list("yyxx")).tolist() == [[0.5, 0.5], [1, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": [0, 1, 1]}, "tell them apart with groups"),
        ({"time": [0, np.nan, 1]}, "NaN"),
        ({"time": ["a", "b", "c"]}, "numbers or NumPy datetimes"),
        ({"groups": [0, 1]}, "one value for each of 3 rows"),
    ],
)
def test_bad_times_and_groups_are_refused(states, arguments, message):
    with pytest.raises(ValueError, match=message):
        states.transitions(codes("aab"), **arguments)


def test_a_min_count_that_leaves_no_state_is_refused():
    with pytest.raises(ValueError, match="Lower min_count"):
        LatentStates(min_count=3).fit(codes("aab"))
