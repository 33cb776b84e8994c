"""``phimap fit``."""

from typing import Annotated, Any, Literal

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say, show_columns, show_table, warn
from phimap.tables.names import counted, listed, quoted
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap fit housing.csv --target median_house_value -o housing.phimap",
    "phimap fit hour.csv --target cnt --drop casual --drop registered -o bike.phimap",
    "phimap fit sales.csv --target units --time week -o sales.phimap",
    "phimap fit sales.csv --target units --group store --group item -o sales.phimap",
    "phimap fit policies.csv --target claims --exposure years -o claims.phimap",
    "phimap fit visits.xlsx --target outcome --group patient --missing=-999 -o visits.phimap",
)


@guarded
@options.reads_tables
def fit(
    table: options.Table,
    target: Annotated[list[str], options.column("--target", "-t", help="The column to predict.")],
    output: options.ModelOutput,
    reading: ReadOptions,
    task: Annotated[
        Literal["auto", "regression", "classification"],
        typer.Option(help="By default, regression for a number with more than two values."),
    ] = "auto",
    likelihood: options.Likelihood = "auto",
    exposure: Annotated[
        str | None, options.column(help="The time or size to which a count is proportional.")
    ] = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    weight: Annotated[str | None, options.column(help="How often each row counts.")] = None,
    group: Annotated[
        list[str] | None, options.column(help="Names a patient, a site or a series. Repeatable.")
    ] = None,
    error: Annotated[str | None, options.column(help="The target's known standard error.")] = None,
    event: Annotated[
        str | None, options.column(help="1 where a time is exact, 0 where it is still running.")
    ] = None,
    time: Annotated[
        str | None, options.column(help="Forecast along this; by default the first date.")
    ] = None,
    period: Annotated[
        list[float] | None,
        typer.Option(metavar="LENGTH", help="Of a season, in days for dates. Repeatable."),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many steps ahead you will ask.")
    ] = None,
    holidays: Annotated[
        str | None, typer.Option(metavar="CODE", help="A country's, such as DE or US-CA.")
    ] = None,
    coordinates: Annotated[
        str,
        typer.Option(metavar="A,B", help="A place's columns, longitude or easting first; or none."),
    ] = "auto",
    learn_features: Annotated[
        bool, typer.Option("--learn-features", help="Give the GP an mcRBM's features too.")
    ] = False,
    correction: Annotated[
        Literal["full", "cells", "variance"],
        typer.Option(help="'cells' predicts faster. 'variance' is less accurate, and small."),
    ] = "full",
    seed: options.Seed = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a Gaussian process to a table, and say how well it predicts rows it has not seen."""
    outputs.check_model_output(output, table)
    from phimap.api import fit_table
    from phimap.workflows.supervised.summary import summary_of

    given = options.keywords(fit_table, locals())
    given |= {
        "period": period or None,
        "coordinates": None if coordinates == "none" else coordinates,
    }
    model = fit_table(table, options.only_target(target), on_read=_show_table, **given)
    if hasattr(model.gp, "likelihood_"):
        chosen = "; --likelihood names another" * (likelihood == "auto" and exposure is None)
        say(f"\nThe likelihood is {model.gp.likelihood_}{chosen}.")
    if (calendars := summary_of(model).calendars) and summary_of(model).by_series:
        say(f"The table holds {len(calendars.labels):,} series.")
    if (series := summary_of(model).series) is not None:
        lengths = " and ".join(f"{length:.5g}" for length in model.gp.periods_)
        unit = " days" * (model.encoder.summary_[series.column].startswith("date"))
        seasons = f"seasons of {lengths}{unit}" if lengths else "no season"
        say(f"It follows {quoted(series.column)} with a trend and {seasons}.")
    if model.gp.coordinates_:
        say(f"It takes {listed(model.gp.coordinates_)} for a place, and holds out whole sites.")
    _show_scores(summary_of(model))
    say(f"Saved a model of all the rows as {output}.")


def _show_table(table: Any) -> None:
    name, size = quoted(table.roles.target), counted(table.scan.n_rows, "row")
    if table.classes is None:
        say(f"Regression of {name} on {size}. For classes, give --task classification.")
    else:
        say(f"Classification of {name} into {len(table.classes):,} classes, on {size}.")
    if not table.scan.is_whole:
        say(f"The columns are judged by a sample of {len(table.scan.sample):,} rows.")
    if "censored" in table.about:
        sides = table.named(table.sample.about)["censored"]
        say(f"{(sides != 0).mean():.0%} of the targets are censored: only a limit is known.")
    show_columns(table.encoder.summary_)


def _show_scores(summary: Any) -> None:
    held, latest = summary.held_out, summary.latest
    if held is None:
        warn("There are too few rows or groups to hold some out, so the model has not been scored.")
    else:
        size, whole = f"{held.scores.n_rows:,}", ", in whole groups" * (held.group is not None)
        forecast = f"a forecast of {held.scores.on_forecast()}"
        _show(forecast if held.is_forecast else f"{size} held-out rows{whole}", held.scores)
        say(summary.by_series.verdict() if summary.by_series else held.scores.against_linear())
    if summary.known is not None:
        _show(f"{summary.known.n_rows:,} more rows of known groups", summary.known)
    if latest is not None:
        _show(f"the latest {latest.n_rows:,} rows", latest)


def _show(title: str, scores: Any) -> None:
    say("")
    show_table([title, "model", scores.baseline], scores.lines())
    say(scores.on_baseline())
