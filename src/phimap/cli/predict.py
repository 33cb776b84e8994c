"""``phimap predict``."""

from typing import Annotated

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap predict housing.phimap new.csv > predictions.csv",
    "phimap predict housing.phimap new.parquet --level 0.8 -o predictions.parquet",
    "phimap predict housing.phimap new.csv --explain",
)


@guarded
@options.reads_tables
def predict(
    model: options.Model,
    table: options.Table,
    reading: ReadOptions,
    output: options.TableOutput = None,
    level: Annotated[
        float, typer.Option(help="The probability that a target lies between low and high.")
    ] = 0.95,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add what each column contributes to a regression.")
    ] = False,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write each row with its prediction, its error bars or probabilities, and its novelty."""
    options.check_output(output, model, table)
    if not 0 < level < 1:
        raise ValueError(f"--level {level} is no probability. Give one such as 0.95.")
    from phimap.cli.resources import opened
    from phimap.cli.writing import write_table
    from phimap.tables.given import beside
    from phimap.tables.names import counted
    from phimap.tables.readers.files import read_chunks
    from phimap.workflows.applying import expecting, predictor

    fitted = opened(model, device, jobs, memory)
    answer = predictor(fitted, reading.notation, level, explain)
    chunks = read_chunks(table, expecting(fitted, reading))
    count = write_table((beside(rows, answer(rows)) for rows in chunks), output)
    say(f"Predicted {counted(count, 'row')}.")
