import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from phimap import MarkovStates, McRBM, load, save
from phimap.mcrbm.states import hmm, markov
from phimap.mcrbm.states.hmm import HiddenMarkov
from phimap.mcrbm.states.sequences import Succession

STEPS = np.array([[0.96, 0.03, 0.01], [0.06, 0.92, 0.02], [0.1, 0.02, 0.88]])
UNITS = 0.15 + 0.7 * np.repeat(np.eye(3), 2, axis=1)


def recording(rng, n_rows=6000):
    states = [0]
    for chance in rng.random(n_rows - 1):
        states.append(STEPS[states[-1]].cumsum().searchsorted(chance))
    return 1.0 * (rng.random((n_rows, 6)) < UNITS[states]), np.array(states)


def enumerated(model, codes, follows):
    """Sum over every sequence of states: the posteriors, the expected steps, the log likelihood."""
    (n, S), on = (len(codes), len(model.start)), codes[:, None]
    emitted = (model.units**on * (1 - model.units) ** (1 - on)).prod(axis=2) ** model.weight
    posteriors, steps, total = np.zeros((n, S)), np.zeros((S, S)), 0
    for path in product(range(S), repeat=n):
        pairs = [(path[t - 1], path[t]) for t in range(n) if follows[t]]
        starts = [model.start[path[t]] for t in range(n) if not follows[t]]
        mass = np.prod([*starts, *(model.transitions[p] for p in pairs), *emitted[range(n), path]])
        posteriors[range(n), path] += mass
        for pair in pairs:
            steps[pair] += mass
        total += mass
    return posteriors / total, steps / total, np.log(total)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.booleans(), max_size=5), st.integers(1, 3), st.integers(0, 99), st.integers(1, 4)
)
def test_the_recursions_equal_a_sum_over_all_sequences(joined, S, seed, block):
    rng, follows = np.random.default_rng(seed), np.array([False, *joined])
    shares = rng.dirichlet(np.ones(S), S + 1)
    model = HiddenMarkov(shares[0], shares[1:], rng.random((S, 2)), rng.uniform(0.5, 1))
    codes = rng.random((len(follows), 2))
    expected = enumerated(model, codes, follows)
    for found, truth in zip(model.expectations(codes, follows), expected, strict=True):
        np.testing.assert_allclose(found, truth, atol=1e-10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hmm, "_VALUES_AT_ONCE", block * (S + 2))
        parts = model.posteriors(codes, Succession(np.arange(len(codes)), follows))
        np.testing.assert_allclose(np.vstack([part for _, part in parts]), expected[0], atol=1e-10)


@pytest.fixture(scope="module")
def fitted():
    codes, truth = recording(np.random.default_rng(0))
    return MarkovStates(3, random_state=0).fit(codes, truth), codes, truth


def test_em_finds_the_chain_that_made_the_codes(fitted):
    states, codes, truth = fitted
    np.testing.assert_allclose(states.transition_matrix_, STEPS, atol=0.03)
    np.testing.assert_allclose(states.codes_, UNITS, atol=0.04)
    assert states.state_labels_.tolist() == [0, 1, 2]
    alone = np.mean(states.predict(codes, groups=np.arange(len(codes))) == truth)
    assert np.mean(states.predict(codes) == truth) > 0.97 > 0.95 > alone
    assert states.counts_.tolist() == np.bincount(states.predict(codes)).tolist()
    np.testing.assert_allclose(states.occupancy(codes), states.counts_ / len(codes))


def test_shuffled_rows_of_several_animals_get_what_each_unbroken_stretch_would(fitted, rng):
    states, codes = fitted[0], fitted[1][:300]
    animal, time = np.repeat(["b", "a"], 150), np.r_[0:150, 0:70, 80:160]
    apart = np.vstack([states.predict_proba(part) for part in np.split(codes, [150, 220])])
    mixed = rng.permutation(300)
    found = states.predict_proba(codes[mixed], animal[mixed], time[mixed])
    np.testing.assert_allclose(found, apart[mixed], atol=1e-12)
    assert states.transitions(codes[mixed], animal[mixed], time[mixed]).sum() == 297


def test_copies_of_the_units_add_no_evidence(fitted):
    codes = fitted[1][:1000]
    some, more = (np.tile(codes, copies) for copies in (4, 12))
    found = (MarkovStates(3, random_state=0).fit(each).predict_proba(each) for each in (some, more))
    np.testing.assert_allclose(*found, atol=0.02)


def test_a_saved_model_answers_the_same(fitted, tmp_path):
    states, codes, _ = fitted
    save(states, tmp_path / "states")
    again = load(tmp_path / "states")
    np.testing.assert_array_equal(again.predict_proba(codes), states.predict_proba(codes))
    np.testing.assert_array_equal(again.table_, states.table_)


def test_a_long_recording_takes_a_few_numbers_a_row(fitted, mapped, monkeypatch):
    monkeypatch.setattr(hmm, "_VALUES_AT_ONCE", 2**14)
    monkeypatch.setattr(markov, "_VALUES_FOR_EM", 2**16)
    monkeypatch.setattr("phimap.mcrbm.states.sequences._MOST_GAPS", 2**12)
    codes, truth = mapped(np.tile(fitted[1], (100, 1))), np.tile(fitted[2], 100)
    groups, time = np.divmod(np.arange(len(codes)), 6000)
    tracemalloc.start()
    found = clone(fitted[0]).fit(codes, groups=groups, time=time).predict(codes, groups, time)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 45 * len(codes) and adjusted_rand_score(truth, found) > 0.9


def test_states_beyond_the_distinct_codes_stay_empty():
    states = MarkovStates(4, random_state=0).fit(np.repeat([[0.0, 1.0], [1.0, 0.0]], [9, 6], 0))
    assert states.counts_.tolist() == [9, 6, 0, 0]


@pytest.mark.parametrize(
    ("n_states", "codes", "message"),
    [
        (0, [[0.5]], "n_states=0"),
        (3, [[0.5], [0.1]], "too many"),
        (1, [[0.5], [1.5]], "row 1 has 1.5"),
        (1, [[np.nan]], "row 0 has nan"),
    ],
)
def test_bad_input_is_refused(n_states, codes, message):
    with pytest.raises(ValueError, match=message):
        MarkovStates(n_states).fit(codes)


@pytest.mark.slow
@pytest.mark.parametrize("centres", [[[0, 0], [0, 6], [6, 6], [6, 0]], [[0], [6], [12], [18]]])
def test_states_of_two_clusters_are_found_though_they_change_at_every_row(centres, rng):
    truth = np.arange(2000) % 2
    X = rng.normal(np.array(centres)[truth + 2 * rng.integers(2, size=2000)])
    codes = McRBM(random_state=0).fit_transform(X)
    right = np.mean(MarkovStates(2, random_state=0).fit(codes).predict(codes) == truth)
    assert max(right, 1 - right) > 0.99
