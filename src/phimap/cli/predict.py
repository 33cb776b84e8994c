"""``phimap predict``."""

from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap predict housing.phimap new.csv > predictions.csv",
    "phimap predict housing.phimap new.parquet --level 0.8 -o predictions.parquet",
    "phimap predict housing.phimap new.csv --explain",
    "phimap predict sales.phimap --ahead 24 --total",
    "phimap predict sales.phimap --ahead 12 --total --by state --by month",
)


@guarded
@options.reads_tables
def predict(
    model: options.Model,
    reading: ReadOptions,
    table: Annotated[
        Path | None, typer.Argument(help="The rows to predict, in any format.")
    ] = None,
    ahead: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="In place of a table: continue each series."),
    ] = None,
    output: options.TableOutput = None,
    level: Annotated[
        float, typer.Option(help="The probability that a target lies between low and high.")
    ] = 0.95,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add what each column contributes to a regression.")
    ] = False,
    total: Annotated[
        bool, typer.Option("--total", help="Give one row a series, for the sum of its targets.")
    ] = False,
    mean: Annotated[bool, typer.Option("--mean", help="Do so for their average.")] = False,
    by: Annotated[
        list[str] | None, options.column(help="Add up all rows that share this. Repeatable.")
    ] = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write each row with its prediction, its error bars or probabilities, and its novelty."""
    options.check_output(output, model, *filter(None, [table]))
    if (table is None) == (ahead is None):
        raise ValueError(
            "Give either a table of rows to predict, or --ahead N to continue a series."
        )
    if not 0 < level < 1:
        raise ValueError(f"--level {level} is no probability. Give one such as 0.95.")
    import pandas as pd

    from phimap.cli.resources import opened
    from phimap.cli.writing import write_table
    from phimap.tables.given import beside, chunks_of
    from phimap.tables.names import counted
    from phimap.workflows.applying import expecting, predictor
    from phimap.workflows.supervised.model import next_rows, total_of, wants_totals

    fitted = opened(model, device, jobs, memory)
    answer = predictor(fitted, reading.notation, level, explain)
    chunks = chunks_of(table or next_rows(fitted, ahead or 0), expecting(fitted, reading))
    if wants_totals(total, mean, by or None):
        rows = pd.concat(chunks)
        write_table([total_of(fitted, rows, reading.notation, level, by or None, mean)], output)
        say(f"Added up {counted(len(rows), 'row')}.")
        return
    count = write_table((beside(rows, answer(rows)) for rows in chunks), output)
    say(f"Predicted {counted(count, 'row')}.")
