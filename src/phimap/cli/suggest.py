"""``phimap suggest``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say, show_table
from phimap.tables.names import counted, number, quoted
from phimap.tables.options import ReadOptions, as_tuple

EXAMPLES = options.examples(
    "phimap suggest runs.csv --target yield --maximize -n 4",
    "phimap suggest runs.csv --target cost --bound temperature=20:80 --bound ratio=0.0:1.0",
    "phimap suggest runs.csv --target yield --maximize --candidates possible.csv",
)
_MOST_ROWS = 1000


@guarded
@options.reads_tables
def suggest(
    table: options.Table,
    target: Annotated[
        list[str],
        options.column("--target", "-t", help="What was measured; empty for a run under way."),
    ],
    reading: ReadOptions,
    output: options.TableOutput = None,
    maximize: Annotated[
        bool, typer.Option("--maximize/--minimize", help="Which way is better.")
    ] = False,
    n: Annotated[int, typer.Option("-n", min=1, max=_MOST_ROWS, help="How many rows.")] = 1,
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=LOW:HIGH",
            help="A range in place of the table's. Ends with decimals allow fractions. Repeatable.",
        ),
    ] = None,
    candidates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of the rows to choose from.")
    ] = None,
    likelihood: options.Likelihood = "auto",
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    seed: options.Seed = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write the rows to measure next, with what a Gaussian process expects of each."""
    options.check_output(output, table, *filter(None, [candidates]))
    import numpy as np
    import pandas as pd

    from phimap.cli.resources import settings
    from phimap.cli.writing import write_table
    from phimap.gp.regressor import GPRegressor
    from phimap.tables.given import chunks_of, training_chunks
    from phimap.tables.roles import Roles
    from phimap.workflows.experiments.runs import Runs

    gp = GPRegressor(likelihood=likelihood, random_state=seed, **settings(device, jobs, memory))
    names = as_tuple(drop), as_tuple(categorical), as_tuple(numeric)
    roles = Roles(options.only_target(target), None, None, None, None, *names)
    rows = pd.concat(training_chunks(table, reading, target)())
    runs, choice = Runs.of(rows, roles, reading.notation, bound or []), None
    n_pending, best = int(np.isnan(runs.y).sum()), (np.nanmax if maximize else np.nanmin)(runs.y)
    say(
        f"Seeking the {'highest' if maximize else 'lowest'} {quoted(runs.target)}, from "
        f"{counted(len(rows) - n_pending, 'run')} and {n_pending:,} under way. The best so far is "
        f"{number(best)}."
    )
    if candidates is None:
        show_table(["column", "may be"], runs.describe().items())
    else:
        how = replace(reading, key=None, header=None, expected=runs.encoding.names)
        choice = pd.concat(chunks_of(candidates, how))
    suggested = runs.suggest(gp, n, maximize, choice, reading.notation)
    say(f"The likelihood is {gp.likelihood_}.")
    write_table([suggested], output)
