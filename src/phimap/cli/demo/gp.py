"""The demo's first half: the three corrections beside the exact GP, on a table and on a curve."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from scipy.stats import norm
from sklearn.datasets import load_diabetes, load_sample_image

from phimap.gp.regressor import GPRegressor

_BAND = "tab:blue"


class _Problem(NamedTuple):
    title: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    n_components: int


class _Result(NamedTuple):
    model: GPRegressor
    mean: np.ndarray
    std: np.ndarray
    seconds: float


def run(folder: Path, console: Console) -> None:
    """Print the scores, and draw ``corrections.png`` in the folder."""
    problems = _curve_with_gap(), _pixel_table(), _diabetes_table()
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    panels = figure.subfigures(len(problems), squeeze=False)[:, 0]
    table = Table(title="φ from a kernel: three corrections beside the exact GP")
    table.add_column("data")
    table.add_column("correction")
    for heading in ("RMSE", "NLL", "95% coverage", "seconds"):
        table.add_column(heading, justify="right")

    for problem, panel in zip(problems, panels, strict=True):
        with console.status(f"Fitting the {problem.title}"):
            results = _compare(problem)
        panel.suptitle(f"{problem.title}: {len(problem.y):,} rows, {problem.n_components} features")
        axes = panel.subplots(1, len(results), sharey=True)
        for ax, (name, result) in zip(axes, results.items(), strict=True):
            rmse, nll, coverage = _scores(problem, result)
            first = problem.title if ax is axes[0] else ""
            table.add_row(
                first, name, f"{rmse:.3f}", f"{nll:.2f}", f"{coverage:.0%}", f"{result.seconds:.2f}"
            )
            (_draw_curve if problem.X.shape[1] == 1 else _draw_errors)(ax, problem, result)
            ax.set_title(f"{name}: {coverage:.0%} inside the 95% band", fontsize=10)
            ax.label_outer()
        table.add_section()
    figure.savefig(path := folder / "corrections.png", dpi=110)
    console.print(table)
    console.print(
        f"Errors are in standard deviations of the target. Figure: {path}\n",
        soft_wrap=True,
        markup=False,
        highlight=False,
    )


def _curve_with_gap() -> _Problem:
    """Make a noisy curve whose test rows all lie in a gap of the training rows."""
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(1.8, 5, 3200) * rng.choice([-1, 1], 3200), np.linspace(-1.8, 1.8, 200)]
    y = np.sin(3 * x) + 0.6 * np.cos(5.5 * x) + 0.1 * rng.normal(size=len(x))
    return _Problem("curve with a gap", x[:3200, None], y[:3200], x[3200:, None], y[3200:], 32)


def _pixel_table() -> _Problem:
    """Ask for a photograph's brightness from position: enough real rows for "full" to be local."""
    grey = load_sample_image("flower.jpg").mean(axis=2)
    chosen = np.random.default_rng(0).choice(grey.size, 4500, replace=False)
    X, y = np.column_stack(np.unravel_index(chosen, grey.shape)), grey.ravel()[chosen]
    return _Problem("photograph's pixels", X[:4000], y[:4000], X[4000:], y[4000:], 100)


def _diabetes_table() -> _Problem:
    X, y = load_diabetes(return_X_y=True, scaled=False)
    test = np.arange(len(y)) % 4 == 0
    return _Problem("diabetes table", X[~test], y[~test], X[test], y[test], 5)


def _compare(problem: _Problem) -> dict[str, _Result]:
    """Tune once, so that the four models differ in their correction alone."""
    kernel = "rbf" if problem.X.shape[1] == 1 else "matern32"
    tuned = GPRegressor(kernel, random_state=0).fit(problem.X, problem.y)
    tuned.predict(problem.X_test[:1])
    names = ("length_scale", "signal_variance", "noise_variance")
    shared = {name: getattr(tuned, f"{name}_") for name in names}
    variants: dict[str, dict[str, Any]] = {
        name: {"correction": name} for name in ("none", "variance", "full")
    }
    variants["exact GP"] = {"n_neighbors": len(problem.y)}

    results = {}
    for name, variant in variants.items():
        start = time.perf_counter()
        model = GPRegressor(
            kernel, n_components=problem.n_components, random_state=0, **shared, **variant
        )
        mean, std = model.fit(problem.X, problem.y).predict(problem.X_test, return_std=True)
        results[name] = _Result(model, mean, std, time.perf_counter() - start)
    return results


def _scores(problem: _Problem, result: _Result) -> tuple[float, float, float]:
    errors, std = (problem.y_test - result.mean) / problem.y.std(), result.std / problem.y.std()
    inside = np.abs(errors) <= norm.ppf(0.975) * std
    return np.sqrt(np.mean(errors**2)), -norm.logpdf(errors, scale=std).mean(), inside.mean()


def _draw_curve(ax: Any, problem: _Problem, result: _Result) -> None:
    grid = np.linspace(-5, 5, 400)
    ax.plot(problem.X[::4], problem.y[::4], ".", color="0.6", ms=1.5, label="training rows")
    ax.plot(problem.X_test, problem.y_test, ".", color="tab:red", ms=2.5, label="test rows")
    ax.fill_between(grid, *result.model.predict_interval(grid[:, None]), color=_BAND, alpha=0.3)
    ax.plot(grid, result.model.predict(grid[:, None]), color=_BAND, lw=1)
    ax.set(xlabel="x", ylabel="y", ylim=(-3, 3.5))
    if ax.get_subplotspec().is_first_col():
        ax.legend(loc="upper left", fontsize=8, markerscale=3, ncols=2)


def _draw_errors(ax: Any, problem: _Problem, result: _Result) -> None:
    order = np.argsort(result.mean)
    mean, half, y = result.mean[order], norm.ppf(0.975) * result.std[order], problem.y_test[order]
    ax.fill_between(mean, mean - half, mean + half, color=_BAND, alpha=0.3, lw=0)
    ax.scatter(mean, y, s=5, c=np.where(np.abs(y - mean) > half, "tab:red", "0.3"))
    ax.set(xlabel="predicted", ylabel="actual (red: outside the band)")
