"""The commands ``phimap fit`` and ``phimap suggest``, as functions."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_choice, check_count, check_number
from phimap.data.atomic import File
from phimap.gp.decisions.arguments import check_batch
from phimap.gp.likelihoods.names import checked_name
from phimap.gp.regressor import GPRegressor
from phimap.gp.series.days import holidays_of
from phimap.storage import save
from phimap.tables.given import chunks_of, is_file, training_chunks
from phimap.tables.options import ReadOptions, as_tuple
from phimap.tables.parsing.notation import settle
from phimap.tables.roles import Roles
from phimap.tables.wording import naming_arguments
from phimap.workflows.experiments.campaign import Campaign
from phimap.workflows.experiments.factors import Factors
from phimap.workflows.experiments.request import Request
from phimap.workflows.experiments.runs import Runs
from phimap.workflows.resources import cluster, settings
from phimap.workflows.supervised import fitting
from phimap.workflows.supervised.model import TableModel
from phimap.workflows.supervised.table import TrainingTable


@naming_arguments()
def fit_table(
    table: Any,
    target: str,
    *,
    output: File | None = None,
    task: str = "auto",
    likelihood: str = "auto",
    exposure: str | None = None,
    drop: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = None,
    weight: str | None = None,
    group: str | Sequence[str] | None = None,
    error: str | None = None,
    event: str | None = None,
    time: str | None = None,
    period: float | Sequence[float] | None = None,
    horizon: int | None = None,
    holidays: str | None = None,
    coordinates: str | Sequence[str] | None = "auto",
    learn_features: bool = False,
    correction: str = "full",
    seed: int | None = None,
    memory: str | int = "auto",
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    verbose: bool = False,
    on_read: Callable[[TrainingTable], None] | None = None,
    **reading: Any,
) -> TableModel:
    """Fit a Gaussian process to a table as it is, and score it on rows that it has not seen.

    This is the command ``phimap fit``, with its options as keywords.

    Parameters
    ----------
    table : path, data frame, dict of columns or list of dicts
        The frame may be pandas', polars' or Arrow's. The order of its columns does not matter.
    target : str
        The column to predict. Rows without a value there are left out, with a warning. Cells such
        as ``<0.5`` and ``>8064`` are censored.
    output : path, optional
        Where to save the model.
    task : {"auto", "regression", "classification"}, default="auto"
        By default, regression for a number with more than two values.
    likelihood : {"auto", "normal", "power", "lognormal", "sqrt", "counts"}, default="auto"
        As for `GPRegressor`. Any but "auto" implies a regression.
    exposure : str, optional
        The column of times or sizes to which the target, a count, is proportional.
    drop, categorical, numeric : str or list of str, optional
        Columns to leave out, to take as categories, and to take as numbers.
    weight : str, optional
        The column that says how often each row counts.
    group : str or list of str, optional
        The columns that name a row's group, such as a patient, or with a time its series. Each
        group gets its own effect, and both known and new groups are scored.
    error : str, optional
        The column of the targets' known standard errors.
    event : str, optional
        The column that is 1 where the target, a time, is exact, and 0 where it is still running.
    time : str, optional
        The column that orders the rows; by default the first date, unless it only stamps them. A
        regression follows it with a trend and seasons, and is scored by its forecasts.
    period : float or list of float, optional
        The lengths of the seasons, in days for dates; an empty list for none. By default they are
        found.
    horizon, holidays
        As for `GPRegressor`: how many steps ahead you will ask, and a country's code.
    coordinates : "auto", None or pair of str, default="auto"
        As for `GPRegressor`: the columns of a place. Whole sites are then held out.
    learn_features : bool, default=False
        Give the GP an mcRBM's features too.
    correction : {"full", "cells", "variance"}, default="full"
        As for `GPRegressor`.
    seed : int, optional
        Draws other samples of the rows. A fit without one is repeatable too.
    memory, jobs, device, verbose
        `GPRegressor`'s ``memory``, ``n_jobs``, ``device`` and ``verbose``.
    scheduler : str, optional
        The address of a Dask cluster that shares the fit.
    on_read : callable, optional
        Called before the fit with the table as it was understood, whose ``encoder.summary_`` says
        what becomes of each column.
    **reading
        ``key``, ``header``, ``separator``, ``encoding``, ``missing``, ``decimal`` and
        ``day_first``: where the table is in its file, and how its values are written.

    Returns
    -------
    TableModel
        Of all the rows. See its `predict_table` and `scores_`.

    Examples
    --------
    >>> model = fit_table("housing.csv", "median_house_value")  # doctest: +SKIP
    >>> model.predict_table("new.csv", level=0.8)  # doctest: +SKIP
    """
    check_choice("task", task, ["auto", "regression", "classification"])
    check_choice("correction", correction, ["full", "cells", "variance"])
    likelihood = checked_name(likelihood, exposure is not None)
    periods = None if period is None else tuple(np.ravel(period).tolist())
    for length in periods or ():
        check_number("period", length, 0)
    if horizon is not None:
        check_count("horizon", horizon)
    if holidays is not None:
        holidays_of(holidays)
    resources = settings(device, jobs, memory, verbose) | {"random_state": seed}
    arguments = resources | {"likelihood": likelihood, "correction": correction, "horizon": horizon}
    arguments |= {"periods": "auto" if periods is None else periods, "holidays": holidays}
    if isinstance(coordinates, str) and coordinates == "auto" and (periods or horizon or holidays):
        coordinates = None  # Those ask for a series.
    arguments["coordinates"] = coordinates
    options = fitting.FitOptions(arguments, learn_features, scheduler is not None)
    names = as_tuple(drop), as_tuple(categorical), as_tuple(numeric)
    roles = Roles(
        target,
        weight,
        None,
        time,
        None,
        *names,
        exposure=exposure,
        groups=as_tuple(group),
        error=error,
        event=event,
    )
    how = _read_options("fit", reading)
    with nullcontext() if scheduler is None else cluster(scheduler):
        chunks = training_chunks(table, how, roles.singles)
        training = TrainingTable.of(chunks, roles, how.notation, task, likelihood, coordinates)
        if on_read is not None:
            on_read(training)
        source = Path(table).name if is_file(table) else "a table"
        model = TableModel(**vars(fitting.fit(training, options, source)))
    if output is not None:
        save(model, output)
    return model


@naming_arguments()
def suggest_table(
    runs: Any,
    target: Any,
    *,
    maximize: bool = False,
    n: int = 1,
    limit: Any = None,
    bound: Any = None,
    levels: Any = None,
    sum: Any = None,
    log: str | Sequence[str] | None = None,
    candidates: Any = None,
    likelihood: str = "auto",
    drop: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    numeric: str | Sequence[str] | None = None,
    seed: int | None = None,
    memory: str | int = "auto",
    jobs: int | None = None,
    device: str = "cpu",
    verbose: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """Give the experiments to run next, from none so far to the best that is allowed.

    This is the command ``phimap suggest``, with its options as keywords. An option that the command
    repeats takes its text, a list of texts, or a dict.

    Parameters
    ----------
    runs : path, data frame, dict or list of dicts
        Settings and results, perhaps without rows. A result is empty while its run is under way,
        or ``"failed"``.
    target : str, list of str or dict
        The aims, as in ``["yield:max", "cost:min"]`` or ``{"yield": "max"}``.
    maximize : bool, default=False
        The direction of a target that names none.
    n : int, default=1
        The number of rows, up to 1,000.
    limit : optional
        Ranges for results, as in ``"cost=:0.05"`` or ``{"cost": (None, 0.05)}``.
    bound : optional
        Ranges for settings, as in ``"heat=20:80"`` or ``{"heat": (20, 80)}``. Ends with decimals
        allow fractions.
    levels : optional
        A setting's only values, as in ``"oil=olive,rape"`` or ``{"oil": ["olive", "rape"]}``.
    sum : optional
        Settings that add up, as in ``"a,b,c=100"`` or ``{("a", "b", "c"): 100}``.
    log : str or list of str, optional
        Settings to search by their logarithm.
    candidates : table, optional
        The rows to choose from. The result keeps all their columns, and their index.
    likelihood, drop, categorical, numeric, seed, memory, jobs, device, verbose, **reading
        As for `fit_table`.

    Returns
    -------
    pandas.DataFrame
        The settings, and once three runs have results, the columns of ``predict_table`` for each
        result, ``chance_within_limits`` and ``chance_of_success`` where they apply. Its ``attrs``
        hold ``"front"``, the index labels of the allowed runs that no other beats in every aim;
        ``"columns"``, what each column may be; and ``"notes"``, what the command says.

    Examples
    --------
    >>> runs = pd.DataFrame(columns=["sand", "clay", "lime", "strength"])
    >>> first = suggest_table(runs, "strength:max", sum="sand,clay,lime=100", n=6, seed=0)
    >>> first.sum(axis=1).round(6).unique().tolist()
    [100.0]
    """
    check_batch(n, maximize)
    resources = settings(device, jobs, memory, verbose)
    gp = GPRegressor(likelihood=checked_name(likelihood, False), random_state=seed, **resources)
    how = _read_options("suggest", reading)
    table = pd.concat(training_chunks(runs, replace(how, may_be_empty=True), as_tuple(target))())
    cells = dict(table.items())
    if candidates is not None:
        own = replace(how, key=None, header=None, expected=tuple(table))
        candidates = pd.concat(chunks_of(candidates, own))
        cells |= {f"candidates' {name}": column for name, column in candidates.items()}
    notation = settle(cells, how.notation)
    asked = Request.of(
        table,
        notation,
        maximize,
        target=target,
        limit=limit,
        bound=bound,
        levels=levels,
        sum=sum,
        log=log,
        drop=drop,
        categorical=categorical,
        numeric=numeric,
    )
    factors = Factors.of(table, candidates, asked, notation)
    return Campaign.of(factors, Runs.of(table, asked, notation), gp).suggest(n, candidates)


def _read_options(command: str, reading: dict[str, Any]) -> ReadOptions:
    if unknown := reading.keys() - signature(ReadOptions.of).parameters:
        raise TypeError(
            f"{command}_table has no option {min(unknown)!r}. Its options are those of the command "
            f"phimap {command}, such as seed and jobs."
        )
    return ReadOptions.of(**reading)
