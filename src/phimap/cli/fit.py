"""``phimap fit``."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, Literal

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say, show_columns, show_table, warn
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap fit housing.csv --target median_house_value -o housing.phimap",
    "phimap fit hour.csv --target cnt --drop casual --drop registered -o bike.phimap",
    "phimap fit visits.xlsx --target outcome --group patient --missing=-999 -o visits.phimap",
)


@guarded
@options.reads_tables
def fit(
    table: options.Table,
    target: Annotated[str, options.column("--target", "-t", help="The column to predict.")],
    output: options.ModelOutput,
    reading: ReadOptions,
    task: Annotated[
        Literal["auto", "regression", "classification"],
        typer.Option(help="By default, regression for a number with more than two values."),
    ] = "auto",
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    weight: Annotated[str | None, options.column(help="How often each row counts.")] = None,
    group: Annotated[
        str | None, options.column(help="Hold out whole groups, such as patients or sites.")
    ] = None,
    time: Annotated[
        str | None, options.column(help="What orders the rows; by default the first date.")
    ] = None,
    learn_features: Annotated[
        bool, typer.Option("--learn-features", help="Give the GP an mcRBM's features too.")
    ] = False,
    correction: Annotated[
        Literal["full", "variance"],
        typer.Option(help="'variance' is less accurate, and keeps no rows but a few thousand."),
    ] = "full",
    seed: options.Seed = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a Gaussian process to a table, and say how well it predicts rows it has not seen."""
    options.check_output(output, table)
    from phimap.cli.resources import cluster, settings
    from phimap.storage import save
    from phimap.tables.names import counted, quoted
    from phimap.tables.readers.files import read_chunks
    from phimap.tables.roles import Roles
    from phimap.workflows.supervised import fitting
    from phimap.workflows.supervised.model import summary_of
    from phimap.workflows.supervised.table import TrainingTable

    resources = settings(device, jobs, memory) | {"random_state": seed}
    names = (tuple(given or ()) for given in (drop, categorical, numeric))
    roles = Roles(target, weight, group, time, None, *names)
    with ExitStack() as stack:
        if scheduler is not None:
            stack.enter_context(cluster(scheduler))
        chunks = partial(
            read_chunks, table, reading, [*filter(None, [target, weight, group, time])]
        )
        training = TrainingTable.of(chunks, roles, reading.notation, task)
        name, size = quoted(training.roles.target), counted(training.scan.n_rows, "row")
        if training.classes is None:
            say(f"Regression of {name} on {size}. For classes, give --task classification.")
        else:
            say(f"Classification of {name} into {len(training.classes):,} classes, on {size}.")
        if training.n_without_target:
            warn(f"Left out {counted(training.n_without_target, 'row')} without a target.")
        if not training.scan.is_whole:
            say(f"The columns are judged by a sample of {len(training.scan.sample):,} rows.")
        show_columns(training.encoder.summary_)
        how = fitting.FitOptions(resources, correction, learn_features, scheduler is not None)
        model = fitting.fit(training, how, table.name)
    _show_scores(summary_of(model))
    save(model, output)
    say(f"Saved a model of all the rows as {output}.")


def _show_scores(summary: Any) -> None:
    held, latest = summary.held_out, summary.latest
    if held is None:
        warn("There are too few rows or groups to hold some out, so the model has not been scored.")
    else:
        whole = ", in whole groups" * (held.group is not None)
        title = f"{held.scores.n_rows:,} held-out rows{whole}"
        say("")
        show_table([title, "model", "baseline"], held.scores.lines())
    if latest is not None:
        say("")
        show_table([f"the latest {latest.n_rows:,} rows", "model", "baseline"], latest.lines())
    if held is not None:
        say("\nThe baseline ignores the columns, and knows only the training targets.")
