"""The options that several commands share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from phimap.tables.options import ReadOptions


def _reading(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Reading the table", **settings)


def _resource(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Resources", **settings)


def column(*names: str, **settings: Any) -> Any:
    """Give an option that names a column."""
    return typer.Option(*names, metavar="COLUMN", **settings)


def older(text: str, *names: str) -> Any:
    """Give an option for the files of the Python 2 codes."""
    return typer.Option(*names, help=text, rich_help_panel="From an older code")


def examples(*commands: str) -> str:
    """Give the end of a command's help."""
    return "\n\n".join(["Examples:", *commands])


Model = Annotated[Path, typer.Argument(help="A model file.")]
Table = Annotated[
    Path, typer.Argument(help="CSV or TSV (also .gz), Parquet, Excel, .npy, .npz or .mat.")
]
Drop = Annotated[list[str] | None, column(help="A column to leave out. Repeatable.")]
Categorical = Annotated[list[str] | None, column(help="Take it as categories. Repeatable.")]
Numeric = Annotated[list[str] | None, column(help="Take it as numbers. Repeatable.")]
Likelihood = Annotated[
    Literal["auto", "normal", "power", "lognormal", "sqrt", "counts"],
    typer.Option(help="For a number. By default a power of it is learned, or it is a count."),
]
Preprocessing = Annotated[Path | None, older("Its exp_details file.")]
Scheduler = Annotated[
    str | None, _resource(metavar="ADDRESS", help="Share the fit out on this Dask cluster.")
]
Seed = Annotated[
    int | None, typer.Option("--seed", min=0, max=2**32 - 1, help="Repeat a run exactly.")
]
Memory = Annotated[
    str,
    _resource(
        "--memory",
        metavar="SIZE",
        help="A budget such as 2GB, for temporary arrays and the rows that a large fit keeps.",
    ),
]
Jobs = Annotated[int | None, _resource("--jobs", min=1, help="Threads; all cores by default.")]
Device = Annotated[Literal["cpu", "cuda"], _resource("--device", help="Where to compute.")]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", dir_okay=False, help="The model file to write.")
]
TableOutput = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        dir_okay=False,
        help="A .csv, .tsv, .csv.gz or .parquet file; CSV on standard output by default.",
    ),
]


def _read_options(
    key: Annotated[
        str | None,
        _reading(
            metavar="NAME", help="The sheet, or the arrays of an .npz or .mat file: a or a,b."
        ),
    ] = None,
    header: Annotated[
        int | None,
        _reading(min=0, metavar="LINE", help="The line with the column names; 0 for none."),
    ] = None,
    separator: Annotated[
        str | None, _reading(metavar="MARK", help="What stands between fields: ';', '\\t', ...")
    ] = None,
    encoding: Annotated[
        str, _reading(metavar="NAME", help="Of a text file: cp1252, utf-16, shift-jis, ...")
    ] = "utf-8",
    missing: Annotated[
        list[str] | None,
        _reading(metavar="CODE", help="A number or word that stands for a gap. Repeatable."),
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, _reading(help="The decimal mark, for values such as 1,234.")
    ] = None,
    day_first: Annotated[
        bool | None,
        _reading("--day-first/--month-first", help="The order in dates such as 01/02/2024."),
    ] = None,
) -> ReadOptions:
    return ReadOptions.of(key, header, separator, encoding, missing, decimal, day_first)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which reach it as its parameter ``reading``."""
    added = inspect.signature(_read_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in [*own, *added.values()]]

    @wraps(command)
    def run(**given: Any) -> None:
        reading = _read_options(**{name: given.pop(name) for name in added if name in given})
        command(reading=reading, **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def keywords(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """Pick those of a command's arguments that its Python function has as keywords too."""
    own = inspect.signature(function).parameters.values()
    found = {p.name: given[p.name] for p in own if p.kind == p.KEYWORD_ONLY and p.name in given}
    reading = vars(given["reading"]) | vars(given["reading"].notation)
    found |= {name: reading[name] for name in inspect.signature(ReadOptions.of).parameters}
    return found | {"verbose": sys.stderr.isatty()}


def only_target(targets: list[str]) -> str:
    """Give the one target. Typer would take the last of several, and say nothing."""
    if len(set(targets)) > 1:
        raise ValueError(
            f"--target is given {len(targets)} times, and this command takes one. Run it for each, "
            "with --drop for the others."
        )
    return targets[0]
