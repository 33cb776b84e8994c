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
    "phimap predict housing.phimap new.csv --explain --quantile 0.9 --above 300000",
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
        bool, typer.Option("--explain", help="Add how much each column moves the prediction.")
    ] = False,
    quantile: Annotated[
        list[float] | None,
        typer.Option(metavar="Q", help="Add this quantile, such as 0.9. Repeatable."),
    ] = None,
    above: Annotated[
        list[float] | None,
        typer.Option(metavar="VALUE", help="Add the chance of passing this. Repeatable."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Predict the rarer of two classes from this probability on."
        ),
    ] = None,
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
    import pandas as pd

    from phimap.cli.resources import opened
    from phimap.cli.writing import write_table
    from phimap.tables.given import beside, chunks_of
    from phimap.tables.names import counted
    from phimap.workflows.applying import expecting, predictor
    from phimap.workflows.supervised.ahead import next_rows
    from phimap.workflows.supervised.asking import Wanted
    from phimap.workflows.supervised.totals import total_of, wants_totals

    fitted = opened(model, device, jobs, memory)
    wanted = Wanted(level, explain, quantile or (), above or (), threshold)
    answer = predictor(fitted, reading.notation, wanted)
    chunks = chunks_of(table or next_rows(fitted, ahead or 0), expecting(fitted, reading))
    if wants_totals(total, mean, by or None):
        rows = pd.concat(chunks)
        write_table([total_of(fitted, rows, reading.notation, wanted, by or None, mean)], output)
        say(f"Added up {counted(len(rows), 'row')}.")
        return
    count = write_table((beside(rows, answer(rows)) for rows in chunks), output)
    say(f"Predicted {counted(count, 'row')}.")
