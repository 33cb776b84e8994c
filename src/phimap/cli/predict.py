"""``phimap predict``."""

from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap predict housing.phimap new.csv > predictions.csv",
    "phimap predict housing.phimap new.parquet --level 0.8 -o predictions.parquet",
    "phimap predict housing.phimap new.csv --explain --quantile 0.9 --above 300000",
    "phimap predict rain.phimap --grid 0.1 -o rain.tif",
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
    grid: Annotated[
        float | None,
        typer.Option(metavar="STEP", help="In place of a table: a grid over the training places."),
    ] = None,
    output: options.TableOutput = None,
    crs: Annotated[
        str | None,
        typer.Option(
            metavar="CODE", help="For -o FILE.tif: the coordinate system, such as EPSG:28992."
        ),
    ] = None,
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
    outputs.check_output(output, model, *filter(None, [table]))
    from phimap.cli.resources import opened
    from phimap.cli.writing import write_table
    from phimap.tables.names import counted
    from phimap.workflows.applying import expecting, predictor
    from phimap.workflows.supervised.asking import Wanted
    from phimap.workflows.supervised.grids import is_raster
    from phimap.workflows.supervised.predicting import Job

    job = Job(table, ahead, grid, total, mean, by or None, output, crs)
    fitted = opened(model, device, jobs, memory)
    wanted = Wanted(level, explain, quantile or (), above or (), threshold)
    answer, reading = predictor(fitted, reading.notation, wanted), expecting(fitted, reading)
    if is_raster(output):
        count = job.write(
            fitted, ((own, answer(own)) for own in job.chunks(fitted, reading)), reading
        )
    else:
        count = write_table(job.tables(fitted, answer, wanted, reading), output)
    say(f"Predicted {counted(count, 'mean' if mean else 'total' if total else 'row')}.")
