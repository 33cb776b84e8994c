import itertools
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture

from phimap import McRBM
from phimap.mcrbm.model.energy import Weights, weight_force
from phimap.mcrbm.model.parameters import weights_of
from phimap.mcrbm.sampling.dynamics import PlainDynamics
from phimap.mcrbm.training import loops, recipes, settings
from phimap.mcrbm.training.update import Update
from tests.mcrbm.models import two_regimes


def assert_same_weights(a, b, atol=0):
    for name in Weights._fields:
        found, expected = getattr(a.parameters_, name), getattr(b.parameters_, name)
        np.testing.assert_allclose(found, expected, rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"recipe": "adam"},
        {"sampler": "gibbs", "max_iter": 120},
        {"persistent": False},
        {"recipe": "2010", "learning_rate": 0.3, "max_iter": 400},
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_way_of_training_beats_a_gaussian_on_new_rows(rng, arguments):
    X, new = two_regimes(rng), two_regimes(rng)
    rbm = McRBM(random_state=0, **arguments).fit(X)
    margin = 0.05 if rbm.recipe == "2010" else 0.2  # its constraints keep the factors blunt
    assert rbm.score(new) > GaussianMixture().fit(X).score(new) + margin


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
def test_adam_leaves_the_gaussian_from_any_start(rng, seed):
    X, new = two_regimes(rng), two_regimes(rng)
    rbm = McRBM(recipe="adam", random_state=seed).fit(X)
    assert rbm.score(new) > GaussianMixture().fit(X).score(new) + 0.4


@pytest.mark.slow
def test_partial_fit_learns_from_batches_of_changing_size_and_keeps_its_chains(rng):
    rbm, new = McRBM(random_state=0).partial_fit(two_regimes(rng)), two_regimes(rng)
    for size in [1, 7, 300, 129] * 120:
        rbm.partial_fit(two_regimes(rng, size))
    assert rbm._state.chains.shape == (256, 2)
    assert rbm.n_iter_ == len(rbm.history_["acceptance"]) == 481
    assert rbm.score(new) > GaussianMixture().fit(new).score(new) + 0.1


def test_the_history_shows_the_step_size_settling_at_the_target_rejection(rng):
    X = two_regimes(rng)
    rbm = McRBM(target_rejection=0.25, max_iter=80, random_state=0).fit(X)
    assert set(rbm.history_) == {"free_energy", "chain_free_energy", "acceptance", "step_size"}
    assert all(len(column) == 80 for column in rbm.history_.values())
    assert rbm.history_["acceptance"][40:].mean() == pytest.approx(0.75, abs=0.02)
    assert rbm.history_["free_energy"][-1] == pytest.approx(rbm.free_energy(X).mean(), abs=0.02)


@pytest.mark.parametrize("n_rows", [5, 130, 301])
def test_every_row_is_used_once_and_gradients_are_means_over_the_true_count(
    rng, monkeypatch, n_rows
):
    batches, starts, apply = [], Update.starts, Update.apply

    def note_batch(self, now, batch):
        if not batches or batches[-1] is not batch:
            batches.append(batch)
        return starts(self, now, batch)

    def check_gradient(self, now, phases, rate):
        layout, w = self.recipe.layout, self.recipe.layout.unpack(now.vector)
        up, down = (layout.pack(weight_force(w, v)) / len(v) for v in (batches[-1], phases.chains))
        np.testing.assert_allclose(phases.contrast.gradient, up - down, atol=1e-4)
        return apply(self, now, phases, rate)

    monkeypatch.setattr(Update, "starts", note_batch)
    monkeypatch.setattr(Update, "apply", check_gradient)
    X = rng.standard_normal((n_rows, 40), np.float32)
    McRBM(100, n_mean_units=100, whiten=False, max_iter=1, n_jobs=1).fit(X)
    np.testing.assert_array_equal(np.sort(np.vstack(batches), axis=0), np.sort(X, axis=0))


@pytest.mark.parametrize("sampler", ["hmc", "gibbs"])
def test_threads_and_memory_change_no_draw(rng, sampler):
    X = rng.laplace(size=(300, 30))
    rbm = McRBM(200, n_mean_units=50, max_iter=1, sampler=sampler, random_state=0)
    one = clone(rbm).set_params(n_jobs=1).fit(X)
    two = clone(rbm).set_params(n_jobs=2, memory="1MB").fit(X)
    assert loops.count_shards(settings.begin(rbm, np.float32(X), len(X), 0)[0].layout, 128) > 1
    assert_same_weights(one, two)
    np.testing.assert_allclose(one.transform(X), two.transform(X), atol=1e-12)
    np.testing.assert_array_equal(one.sample(130, n_moves=2), two.sample(130, n_moves=2))


@pytest.mark.parametrize("recipe", ["natural", "adam", "2010"])
def test_training_by_the_plain_formulas_gives_the_same_weights(rng, monkeypatch, recipe):
    X, rbm = two_regimes(rng), McRBM(recipe=recipe, max_iter=1, random_state=0)
    fused = clone(rbm).fit(X)
    monkeypatch.setattr(loops, "dynamics_of", PlainDynamics)
    assert_same_weights(clone(rbm).fit(X), fused, atol=1e-4)


def test_a_warm_start_goes_on_exactly_where_training_stopped(rng):
    X, rbm = two_regimes(rng), McRBM(recipe="2010", pooling_start=3, random_state=0)
    halves = clone(rbm).set_params(max_iter=2, warm_start=True).fit(X)
    halves = pickle.loads(pickle.dumps(halves)).fit(X)
    assert_same_weights(halves, clone(rbm).set_params(max_iter=4).fit(X))
    assert halves.n_iter_ == len(halves.history_["step_size"]) == 4
    with pytest.raises(ValueError, match="cannot go on with n_mean_units=3"):
        halves.set_params(n_mean_units=3).fit(X)


def test_queries_repeat_exactly_and_leave_later_training_alone(rng):
    X = two_regimes(rng)
    asked, left = (McRBM(max_iter=3, random_state=0).fit(X) for _ in range(2))
    for query in asked.transform, asked.free_energy, asked.score_samples:
        np.testing.assert_array_equal(query(X), query(X))
    asked.sample(3)
    asked.impute([[np.nan, 1.0]])
    assert_same_weights(asked.partial_fit(X), left.partial_fit(X))
    assert asked.log_partition() == left.log_partition()


def interrupt_at(monkeypatch, n_updates):
    ascend, counter = recipes.Recipe2010.ascend, itertools.count()

    def interrupted(*arguments):
        ascend(*arguments)
        if next(counter) == n_updates:
            raise KeyboardInterrupt

    monkeypatch.setattr(recipes.Recipe2010, "ascend", interrupted)


def test_ctrl_c_keeps_the_last_whole_epoch(rng, monkeypatch):
    X, rbm = two_regimes(rng), McRBM(recipe="2010", max_iter=2, random_state=0)
    expected = clone(rbm).fit(X)
    interrupt_at(monkeypatch, 12)
    with pytest.warns(UserWarning, match="after 2 of 50 epochs"):
        rbm.set_params(max_iter=50).fit(X)
    assert_same_weights(rbm, expected)
    assert rbm.n_iter_ == len(rbm.history_["step_size"]) == 2


def test_ctrl_c_in_the_first_epoch_leaves_no_model(rng, monkeypatch):
    X, rbm = two_regimes(rng), McRBM(recipe="2010")
    interrupt_at(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(X)
    with pytest.raises(NotFittedError):
        rbm.transform(X)


@pytest.mark.parametrize(
    "arguments",
    [
        {"learning_rate": 10},
        {"learning_rate": 1e3, "recipe": "natural"},
        {"learning_rate": 1e3, "max_iter": 1, "batch_size": 600},
        {"learning_rate": 1e3, "sampler": "gibbs"},
        {"learning_rate": 1e3, "recipe": "2010"},
        {"learning_rate": 1e30, "recipe": "2010", "max_iter": 1, "batch_size": 600},
    ],
    ids=str,
)
def test_a_learning_rate_far_too_high_stops_with_an_error_and_no_weights(rng, arguments):
    rbm = McRBM(random_state=0, **arguments)
    with pytest.raises(FloatingPointError, match=r"learning rate .* too high"):
        rbm.fit(two_regimes(rng))
    assert not hasattr(rbm, "parameters_")


def test_a_partial_fit_that_diverges_leaves_the_model_as_it_was(rng):
    X = two_regimes(rng)
    rbm = McRBM(max_iter=2, random_state=0).fit(X)
    before = pickle.loads(pickle.dumps(rbm))
    with pytest.raises(FloatingPointError):
        rbm.set_params(learning_rate=1e3).partial_fit(X)
    assert_same_weights(rbm.set_params(learning_rate="auto").partial_fit(X), before.partial_fit(X))


def test_one_update_of_the_2010_recipe_follows_its_rates_and_constraints(rng):
    X = rng.laplace(size=(32, 3))
    rbm = McRBM(4, recipe="2010", whiten=False, batch_size=32, l1_penalty=0.5, learning_rate=0.1)
    w = weights_of(rbm.set_params(max_iter=0, random_state=0).fit(X).parameters_)
    assert (-np.eye(4) == w.P).all() and (w.b_c == 2).all() and (w.b_m == -2).all()
    after = rbm.partial_fit(X).parameters_
    up, down = weight_force(w, X), weight_force(w, rbm._state.chains.astype(float))

    def stepped(name, rate, penalty=0.0):
        old = getattr(w, name)
        pull = getattr(up, name) - getattr(down, name) - penalty * np.sign(old)
        return old + 0.1 * rate * pull / 32

    C, P = stepped("C", 2, 0.5), np.minimum(stepped("P", 0.02, 0.5), 0)
    norms = np.linalg.norm(C, axis=0)
    np.testing.assert_allclose(after.C, C / norms * (0.95 + 0.05 * norms.mean()), atol=1e-5)
    np.testing.assert_allclose(after.P, -P / P.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(after.W, stepped("W", 0.2, 0.5), atol=1e-6)
    for name, rate in ("b_c", 0.02), ("b_m", 0.1), ("b_v", 0.02):
        np.testing.assert_allclose(getattr(after, name), stepped(name, rate), atol=1e-6)
    assert (after.precision, after.normalize) == (1, True)
    assert rbm.history_["step_size"] == pytest.approx([0.0101])


def test_pooling_and_the_penalty_wait_for_their_epochs(rng):
    X, rbm = two_regimes(rng), McRBM(recipe="2010", pooling_start=2, max_iter=2, random_state=0)
    free, waiting = clone(rbm).fit(X), clone(rbm).set_params(l1_penalty=50, l1_start=2).fit(X)
    assert_same_weights(free, waiting)
    assert (-np.eye(10) == free.parameters_.P).all()
    assert (-np.eye(10) != free.partial_fit(X).parameters_.P).any()
    assert abs(waiting.partial_fit(X).parameters_.W).sum() < abs(free.parameters_.W).sum()


def test_topographic_units_keep_to_their_windows_on_the_torus(rng):
    rbm = McRBM(576, pooling="topographic", recipe="2010", max_iter=1, random_state=0)
    P = rbm.fit(two_regimes(rng, 100)).parameters_.P
    np.testing.assert_allclose(P.sum(axis=0), np.full(144, -1), rtol=1e-5)
    for unit, (rows, columns) in {1: ([0, 1, 2], [2, 3, 4]), 143: ([22, 23, 0],) * 2}.items():
        window = {24 * row + column for row in rows for column in columns}
        assert set(np.flatnonzero(P[:, unit])) == window


def test_a_pooling_matrix_sets_the_sizes_and_its_zeros_stay(rng):
    start = -np.array([[1, 0], [1, 1], [0, 1.0]])
    P = McRBM(pooling=start, max_iter=5, random_state=0).fit(two_regimes(rng)).parameters_.P
    assert ((start != P) == (start != 0)).all() and (P <= 0).all()


def test_automatic_training_suits_a_hundred_rows_and_a_million(rng):
    X, new = rng.normal(size=(100, 5)), rng.normal(size=(2000, 5))
    assert McRBM(random_state=0).fit(X).score(new) > GaussianMixture().fit(X).score(new) - 0.1
    recipe, _ = settings.begin(McRBM(), np.float32(rng.normal(size=(99, 40))), 10**6, 0)
    assert 1 < settings.count_epochs(McRBM(), recipe, 10**6) < 10
