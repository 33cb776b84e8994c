"""``phimap suggest``."""

from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say, show_table
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap suggest runs.csv --target yield --maximize -n 4",
    "phimap suggest runs.csv --target cost --bound temperature=20:80 --bound ratio=0.0:1.0",
    "phimap suggest runs.csv --target yield:max --limit cost=:0.05 --candidates possible.csv",
    "phimap suggest runs.csv -t strength:max -t cost:min --sum sand,clay,lime=100",
)
_MOST_ROWS = 1000


@guarded
@options.reads_tables
def suggest(
    table: options.Table,
    target: Annotated[
        list[str],
        options.column(
            "--target",
            "-t",
            help="A result to improve, as NAME, NAME:min or NAME:max. Its cell is empty for a run "
            "under way, or 'failed'. Repeatable.",
        ),
    ],
    reading: ReadOptions,
    output: options.TableOutput = None,
    maximize: Annotated[
        bool,
        typer.Option("--maximize/--minimize", help="Which way is better, unless a target says."),
    ] = False,
    n: Annotated[int, typer.Option("-n", min=1, max=_MOST_ROWS, help="How many rows.")] = 1,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="A result that must stay in a range. Either end may be left out. Repeatable.",
        ),
    ] = None,
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=LOW:HIGH",
            help="A range in place of the table's. Ends with decimals allow fractions. Repeatable.",
        ),
    ] = None,
    levels: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=A,B,C", help="The only values of a column. Repeatable."),
    ] = None,
    sums: Annotated[
        list[str] | None,
        typer.Option("--sum", metavar="A,B,C=TOTAL", help="Columns that add up. Repeatable."),
    ] = None,
    log: Annotated[
        list[str] | None, options.column(help="Search a column by its logarithm. Repeatable.")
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
    outputs.check_output(output, table, *filter(None, [candidates]))
    outputs.check_not_filled_in(output, target)
    from phimap.api import suggest_table
    from phimap.cli.writing import write_table

    rows = suggest_table(table, target, sum=sums, **options.keywords(suggest_table, locals()))
    about, rows.attrs = rows.attrs, {}
    for note in about["notes"]:
        say(note)
    if len(target) > 1 and about["front"]:
        say(f"On the front are the rows {', '.join(map(str, sorted(about['front'])))}.")
    if candidates is None:
        show_table(["column", "may be"], about["columns"].items())
    write_table([rows], output)
