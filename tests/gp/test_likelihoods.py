"""Likelihoods against quadrature and SciPy, and then in whole fits."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, inv_boxcox
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import phimap
from phimap import GPClassifier, GPRegressor
from phimap.gp import sampling
from phimap.gp.likelihoods.base import Latent
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.lognormal import Lognormal
from phimap.gp.likelihoods.power import Power
from phimap.gp.rows import Rows
from tests.reference import KERNELS, UNIT, coverage, dense_gp

GRID = np.linspace(-9, 9, 6001)
SHARES = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()
cavities = st.tuples(st.floats(-3, 3), st.floats(0.01, 3), st.floats(0.01, 2))
quick = settings(max_examples=25, deadline=None, derandomize=True)


def one(*values):
    return Latent(*np.reshape(values, (3, 1, 1)))


def negative_binomial(f, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(f)))


def counts(rng, n, exposure=1.0):
    X = rng.uniform(-2, 2, (n, 2))
    rate = np.exp(1 + np.sin(2 * X[:, 0]) + 0.3 * X[:, 1])
    return X, rng.poisson(rate * exposure * rng.gamma(5, 0.2, n)), rate


@quick
@given(cavities, st.sampled_from(["bernoulli", "counts", "zero"]), st.sampled_from([1, 3]))
def test_a_site_moves_a_cavity_to_the_moments_that_its_row_would(cavity, kind, weight):
    mean, variance, noise = cavity
    f = mean + np.sqrt(variance) * GRID
    likelihood, Y, each = {
        "bernoulli": (Bernoulli(), [1.0], expit(f)),
        "counts": (Counts(), [4.0], negative_binomial(f + np.log(2), noise).pmf(4)),
        "zero": (Lognormal(1.0, 0.0), [0.0], stats.norm.cdf(-f / np.sqrt(noise + 1))),
    }[kind]
    others = one(mean, variance, noise + (kind == "zero"))
    (target,), (site_noise,), (log_density,), _ = likelihood.sites(
        Rows(np.empty((1, 0)), np.array([Y]), np.full(1, weight), np.full(1, 2.0)), others
    )
    tilted = SHARES * each**weight
    assert log_density == pytest.approx(np.log(tilted.sum()), abs=1e-3)
    gain, moved = variance / (variance + site_noise), np.average(f, weights=tilted)
    assert mean + gain * (target[0] - mean) == pytest.approx(moved, abs=2e-3)
    spread = np.average((f - moved) ** 2, weights=tilted)
    assert variance * (1 - gain) == pytest.approx(spread, rel=1e-2)


@pytest.mark.parametrize("log_unit", [0, 10])
@quick
@given(cavities, st.floats(0.02, 0.98))
def test_a_counts_moments_and_quantiles_are_the_mixtures(log_unit, cavity, level):
    cavity = cavity[0] + log_unit, *cavity[1:]
    mean, variance, noise = cavity
    each = negative_binomial(mean + np.sqrt(variance) * GRID, noise)
    expected, deviation = np.ravel(Counts().moments(one(*cavity), True))
    assert expected == pytest.approx(each.mean() @ SHARES, rel=1e-5)
    square = (each.var() + each.mean() ** 2) @ SHARES
    assert deviation**2 == pytest.approx(square - expected**2, rel=1e-4)
    count = Counts().quantile(one(*cavity), stats.norm.ppf(level)).item()
    assert count == round(count)
    assert each.cdf(count - 1) @ SHARES - 1e-3 < level < each.cdf(count) @ SHARES + 1e-3


@quick
@given(cavities, st.sampled_from([0.0, 0.7]))
def test_a_lognormal_is_cut_at_zero(cavity, shift):
    mean, variance, noise = cavity
    likelihood, latent = Lognormal(shift, np.log(shift or 1e-9)), one(mean, variance / 3, noise)
    y = np.maximum(np.exp(mean + np.sqrt(variance / 3 + noise) * GRID) - shift, 0)
    moments = y @ SHARES, np.sqrt((y - y @ SHARES) ** 2 @ SHARES)
    assert_allclose(np.ravel(likelihood.moments(latent, True)), moments, rtol=1e-3, atol=1e-5)
    assert likelihood.quantile(latent, GRID[2500]).item() == pytest.approx(y[2500])
    whole = stats.lognorm(np.sqrt(variance / 3 + noise), -shift, np.exp(mean))
    assert likelihood.log_density(np.full((1, 1), 2.0), latent) == pytest.approx(whole.logpdf(2))
    if shift:
        assert likelihood.log_density(np.zeros((1, 1)), latent) == pytest.approx(whole.logcdf(0))


@quick
@given(cavities, st.floats(0.05, 1))
def test_a_power_is_box_and_coxs_transform_of_a_normal(cavity, power):
    likelihood, (mean, variance, noise) = Power(power, 0.0, 50.0, (1e-3, 1e3)), cavity
    latent, deviation = one(50 + mean, variance, noise), np.sqrt(variance + noise)
    y = 50 * inv_boxcox((mean + deviation * GRID) / 50, power)
    moments = y @ SHARES, np.sqrt((y - y @ SHARES) ** 2 @ SHARES)
    assert_allclose(np.ravel(likelihood.moments(latent, True)), moments, rtol=1e-4)
    assert likelihood.quantile(latent, GRID[2500]).item() == pytest.approx(y[2500])
    density = np.exp(likelihood.log_density(y[:, None], latent))[:, 0]
    assert np.trapezoid(density[:3001], y[:3001]) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("variance", [0, 0.5, 3.2, 3.4, 400])
def test_a_probability_averages_over_the_latent(variance):
    expected = expit(1.3 + np.sqrt(variance) * GRID) @ SHARES
    assert Bernoulli().probability(one(1.3, variance, 0)) == pytest.approx(expected, abs=1e-4)


def test_with_all_given_a_lognormal_is_the_textbook_gp_of_the_logarithm(rng):
    X, Q, y = rng.normal(size=(40, 2)), rng.normal(size=(5, 2)), rng.lognormal(size=40)
    gp = GPRegressor(**UNIT, noise_variance=0.2, likelihood="lognormal").fit(X, y)
    mean, covariance = dense_gp(KERNELS["rbf"](1.0), X, np.log(y), 0.2, Q)
    each = stats.lognorm(np.sqrt(covariance.diagonal() + 0.2), scale=np.exp(mean))
    assert_allclose(gp.predict(Q, return_std=True), (each.mean(), each.std()))
    assert_allclose(gp.predict_interval(Q, 0.8), each.interval(0.8))
    assert_allclose(gp.log_density(Q, y[:5]), each.logpdf(y[:5]))
    joint = np.outer(each.mean(), each.mean()) * np.expm1(covariance)
    assert_allclose(gp.predict(Q, return_cov=True, include_noise=False)[1], joint, atol=1e-9)
    prior = stats.multivariate_normal(cov=KERNELS["rbf"](1.0)(X) + 0.2 * np.eye(40))
    expected = prior.logpdf(np.log(y)) - np.log(y).sum()
    assert gp.log_marginal_likelihood_value_ == pytest.approx(expected)


def test_two_counts_have_the_posterior_that_quadrature_gives():
    X, y, exposure = np.array([[0.0], [0.7]]), np.array([0, 7]), np.array([1.0, 2.0])
    gp = GPRegressor(**UNIT, noise_variance=0.1, likelihood="counts").fit(X, y, exposure=exposure)
    f = np.stack(np.meshgrid(GRID[::20], GRID[::20]), axis=-1).reshape(-1, 2)
    joint = stats.multivariate_normal(cov=KERNELS["rbf"](1.0)(X)).pdf(f) * (GRID[20] - GRID[0]) ** 2
    joint *= negative_binomial(f + np.log(exposure), 0.1).pmf(y).prod(axis=1)
    assert_allclose(gp.components(X).sum(axis=1), joint @ f / joint.sum(), atol=0.01)
    assert_allclose(gp.predict(X, exposure=3), 3 * joint @ np.exp(f) / joint.sum(), rtol=0.02)
    assert gp.log_marginal_likelihood_value_ == pytest.approx(np.log(joint.sum()), abs=0.01)


def test_counts_are_predicted_on_every_path(rng, path):
    exposure, new = rng.uniform(0.3, 3, (2, 240))
    (X, y, _), (Q, truth, rate) = counts(rng, 240, exposure), counts(rng, 240, new)
    gp = GPRegressor("rbf", likelihood="counts", n_components=60, random_state=0, **path)
    gp.fit(X[:120], y[:120], exposure=exposure[:120])
    gp.partial_fit(X[120:], y[120:], exposure=exposure[120:])
    best = negative_binomial(np.log(rate * new), 0.2).logpmf(truth).mean()
    assert gp.log_density(Q, truth, exposure=new).mean() > best - 0.08
    low, high = gp.predict_interval(Q, exposure=new)
    assert low.min() == 0 and not (high % 1).any()
    assert np.mean((low <= truth) & (truth <= high)) > 0.93


def test_the_dispersion_is_learned_and_samples_are_counts(rng, tmp_path):
    X, y, rate = counts(rng, 400)
    gp = GPRegressor("rbf", likelihood="counts").fit(X, y)
    tried = np.linspace(0.05, 0.4, 36)[:, None]
    best = tried[negative_binomial(np.log(rate), tried).logpmf(y).sum(axis=1).argmax(), 0]
    assert gp.noise_variance_ == pytest.approx(best, rel=0.2)
    assert gp.predict([[1e6, 1e6]]) == pytest.approx(y.mean())
    mean, covariance = gp.predict(X[:3], return_cov=True)
    samples = gp.sample_y(X[:3], 40_000, 0, include_noise=True)
    assert not (samples % 1).any()
    assert_allclose(samples.mean(axis=1), mean, rtol=0.02)
    assert_allclose(samples.var(axis=1), covariance.diagonal(), rtol=0.05)
    phimap.save(gp, tmp_path / "m")
    assert_allclose(phimap.load(tmp_path / "m").predict(X, True), gp.predict(X, True))


@pytest.mark.parametrize("likelihood", ["counts", "lognormal"])
def test_a_weight_equals_a_repeated_row(rng, likelihood):
    (X, y, _), weights = counts(rng, 25), rng.integers(0, 3, 25)
    gp = GPRegressor("rbf", likelihood=likelihood)
    weighted = gp.fit(X, y, weights).predict(X, True)
    assert_allclose(gp.fit(X.repeat(weights, 0), y.repeat(weights)).predict(X, True), weighted)


@pytest.mark.parametrize("likelihood", ["counts", "lognormal"])
def test_tensors_give_the_same(rng, local, likelihood):
    pytest.importorskip("torch")
    X, y, _ = counts(rng, 60)
    arguments = {"likelihood": likelihood, "trend": "linear", "random_state": 0, "n_neighbors": 20}
    plain, moved = (GPRegressor("rbf", device=d, **arguments) for d in ("cpu", "_tensors"))
    assert_allclose(moved.fit(X, y).predict(X, True), plain.fit(X, y).predict(X, True), rtol=1e-4)


@pytest.mark.slow
def test_a_stream_of_counts_is_as_good_as_rows_in_memory(rng, monkeypatch):
    monkeypatch.setattr(sampling, "sample_size", lambda d: 1500)
    exposure = rng.uniform(0.5, 2, 9000)
    (X, y, _), (Q, _, rate) = counts(rng, 9000, exposure), counts(rng, 300)
    X, y, exposure = (da.from_array(each, chunks=2000) for each in (X, y, exposure))
    gp = GPRegressor("rbf", likelihood="auto", random_state=0).fit(X, y, exposure=exposure)
    assert gp.likelihood_ == "counts"
    assert np.std(np.log(gp.predict(Q, exposure=1) / rate)) < 0.04
    lazily, plain = (
        gp.predict(f(X[:50]), exposure=f(exposure[:50])) for f in (da.asarray, np.array)
    )
    assert_allclose(lazily, plain)
    y[7000] = -2
    with pytest.raises(ValueError, match="-2 in row 7000"):
        gp.fit(X, y, exposure=exposure)


@pytest.mark.slow
def test_groups_widen_a_counts_intervals_for_new_groups(rng):
    def draw(n_groups):
        groups = np.arange(n_groups).repeat(8)
        X = rng.uniform(size=(n_groups, 2))[groups] + 1e-3 * rng.normal(size=(len(groups), 2))
        return X, rng.poisson(np.exp(3 + 0.5 * rng.normal(size=n_groups)[groups])), groups

    (X, y, groups), (Q, truth, _) = draw(40), draw(200)
    gp = GPRegressor(**UNIT | {"prior_mean": 3.0, "length_scale": 0.2}, likelihood="counts")
    assert coverage(gp.fit(X, y, groups=groups), Q, truth) > 0.88


@pytest.mark.parametrize("kind", ["signed", "even", "amounts", "counts", "rounded", "zeros"])
@pytest.mark.slow
def test_auto_suits_the_targets(rng, kind):
    X, y, rate = counts(rng, 900)
    y, expected, powers = {
        "signed": (rate - 3 + rng.normal(size=900), "normal", None),
        "even": (5 + rate + rng.normal(size=900), "power", (0.5, 1)),
        "amounts": (rate * rng.lognormal(0, 0.4, 900), "power", (0, 0.4)),
        "counts": (rng.poisson(rate / 3), "counts", None),
        "rounded": (np.round(50 + 15 * X[:, 0] + 3 * rng.normal(size=900)), "power", (0.75, 1)),
        "zeros": (np.maximum(rate * rng.lognormal(0, 0.4, 900) - 1.5, 0), "power", (0, 0.6)),
    }[kind]
    gp = GPRegressor().fit(X[:400], y[:400])
    assert gp.likelihood_ == expected
    assert not powers or powers[0] <= gp._model.settings.likelihood.power <= powers[1]
    assert 0.91 < coverage(gp, X[400:], y[400:]) < 0.995


def test_whole_prices_are_never_counts(rng):
    x = rng.random((200, 1))
    prices = np.round(1e5 * np.exp(2 * x[:, 0]) * rng.gamma(8, 1 / 8, 200), -2)
    assert GPRegressor().fit(x, prices).likelihood_ == "power"
    assert GPRegressor().fit(*load_diabetes(return_X_y=True)).likelihood_ == "power"


def test_an_amounts_interval_stays_above_zero(rng):
    x = rng.random((1200, 1))
    prices = np.exp(10 + 3 * x[:, 0] + 0.4 * rng.normal(size=1200))
    gp = GPRegressor().fit(x[:200], prices[:200])
    assert gp.predict_interval(x)[0].min() > 0
    assert gp.predict_interval([[-50.0], [50.0]], 0.9999)[0].min() >= 0
    assert 0.9 < coverage(gp, x[200:], prices[200:]) < 0.99


@pytest.mark.parametrize("row", range(0, 200, 40))
def test_one_fraction_among_counts_gives_an_amount_wherever_it_lies(rng, row):
    x = rng.random(200)
    y = 1.0 * rng.poisson(np.exp(3 * x - 1))
    y[row] = 2.5
    model = phimap.fit_table({"x": x, "y": y}, "y")
    assert model.gp.likelihood_ == "power"
    assert model.predict_table({"x": x})["y_low"].min() >= 0


@pytest.mark.parametrize(
    ("arguments", "y", "exposure", "cause"),
    [
        ({"likelihood": "counts"}, [1, 2, -1], None, "-1 in row 2"),
        ({"likelihood": "counts"}, [1, 2.5, 3], None, "2.5 in row 1"),
        ({"likelihood": "counts"}, np.ones((3, 2)), None, "one at a time"),
        ({"likelihood": "counts"}, [1, 2, 3], [1, 0, 1], "exposure is 0 in row 1"),
        ({"likelihood": "counts", "robust": True}, [1, 2, 3], None, "leave robust out"),
        ({"likelihood": "lognormal"}, [1, -2, 3], None, "row 1"),
        ({"likelihood": "lognormal"}, [0, 0, 0], None, "above 0"),
        ({"likelihood": "poisson"}, [1, 2, 3], None, "counts"),
        ({"likelihood": "normal"}, [1, 2, 3], 2.0, "exposure is for counts"),
    ],
)
def test_what_a_likelihood_cannot_mean_is_refused(arguments, y, exposure, cause):
    with pytest.raises(ValueError, match=cause):
        GPRegressor(**arguments).fit([[0.0], [1], [2]], y, exposure=exposure)


@pytest.mark.slow
def test_counts_with_many_copies_are_as_likely_as_under_the_model_that_made_them(rng):
    X = 1.0 * (rng.random((3000, 3)) < 0.5)
    each = negative_binomial(1.5 + X @ [0.5, -0.3, 0.1], 0.2)
    y, new = each.rvs((2, 3000), random_state=rng)
    gp = GPRegressor(likelihood="counts", random_state=0).fit(X, y)
    assert gp.log_density(X, new).mean() > each.logpmf(new).mean() - 0.01


def test_an_exposure_at_the_fit_is_required_later():
    gp, X = GPRegressor(**UNIT, likelihood="counts"), [[0.0], [1], [2]]
    with pytest.raises(ValueError, match="fitted with exposure"):
        gp.fit(X, [1, 2, 3], exposure=2).predict(X)
    with pytest.raises(ValueError, match="fitted without exposure"):
        gp.fit(X, [1, 2, 3]).predict(X, exposure=2)


def test_two_classes_are_bernoulli_unless_a_variance_is_given(rng):
    X = rng.normal(size=(80, 2))
    y = rng.random(80) < expit(2 * X[:, 0] - 2)
    gp = GPClassifier().fit(X, y)
    assert gp.choices_["likelihood"] == "bernoulli"
    assert gp.predict_proba([[1e9, 1e9]])[0, 1] == pytest.approx(y.mean(), abs=1e-6)
    scaled = GPClassifier().fit(X, y, np.full(80, 1 / 80))
    assert_allclose(scaled.predict_proba(X), gp.predict_proba(X), atol=1e-4)
    indicators = GPClassifier(noise_variance=0.1).fit(X, y)
    assert indicators.choices_["likelihood"] == "normal"
    assert indicators.prior_mean_ == pytest.approx(y.mean())


@pytest.mark.slow
def test_a_rare_class_is_found_as_well_as_by_logistic_regression():
    losses = []
    for rng in map(np.random.default_rng, range(6)):
        X = rng.normal(size=(5600, 13))
        y = rng.random(5600) < expit(0.35 * X @ rng.normal(size=13) - 3.6)
        models = (each.fit(X[:600], y[:600]) for each in (GPClassifier(), LogisticRegression()))
        losses.append([log_loss(y[600:], each.predict_proba(X[600:])) for each in models])
    ours, theirs = np.mean(losses, axis=0)
    assert ours < 1.025 * theirs


def test_a_weighted_row_has_the_evidence_of_its_copies(rng):
    X, y, weights = rng.normal(size=(6, 2)), rng.normal(size=6), np.array([1, 3, 2, 1, 1, 4])
    gp = GPRegressor(**UNIT, noise_variance=0.3).fit(X, y, weights)
    copies = KERNELS["rbf"](1.0)(X.repeat(weights, 0)) + 0.3 * np.eye(12)
    expected = stats.multivariate_normal(cov=copies).logpdf(y.repeat(weights))
    assert gp.log_marginal_likelihood_value_ == pytest.approx(expected)


def test_in_one_block_the_large_path_has_the_exact_paths_sites(rng, request):
    X, y, _ = counts(rng, 60)
    gp = GPRegressor(**UNIT, noise_variance=0.2, likelihood="counts", n_components=20)
    exact = gp.fit(X, y).log_marginal_likelihood_value_
    request.getfixturevalue("local")
    gp.set_params(n_neighbors=30).fit(X, y)
    assert not gp.choices_["exact"]
    assert gp.log_marginal_likelihood_value_ == pytest.approx(exact, abs=1e-6)
