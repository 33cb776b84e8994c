"""``phimap transform``."""

from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap transform sleep.phimap mouse1.mat --key d > codes.csv",
    "phimap transform sleep.phimap mouse1.mat --key d --states --keep epochsLinked_1",
    "phimap transform ws_fac11_cov11_mean10.mat visData.npz --key data --legacy",
)


@guarded
@options.reads_tables
def transform(
    model: Annotated[Path, typer.Argument(help="A model file, or an older code's .mat weights.")],
    table: options.Table,
    reading: ReadOptions,
    output: options.TableOutput = None,
    states: Annotated[
        bool, typer.Option("--states", help="Write each row's state in place of its features.")
    ] = False,
    keep: Annotated[
        list[str] | None, options.column(help="A column to copy to the output. Repeatable.")
    ] = None,
    preprocessing: options.Preprocessing = None,
    statistics: Annotated[Path | None, options.older("Its minmaxFileInit.npz file.")] = None,
    legacy: Annotated[
        bool, options.older("Compute what its inference script does.", "--legacy")
    ] = False,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write each row's features: the probability that each unit is on. Or write its state."""
    options.check_output(output, model, table)
    import pandas as pd

    from phimap.cli.resources import opened, settings
    from phimap.cli.writing import write_table
    from phimap.mcrbm.estimator import McRBM
    from phimap.mcrbm.states.latent import LatentStates
    from phimap.mcrbm.states.markov import MarkovStates
    from phimap.tables.given import beside
    from phimap.tables.names import counted, find_column
    from phimap.tables.readers.files import read_chunks
    from phimap.workflows.applying import expecting, transformer
    from phimap.workflows.recordings.model import markov_states, sequence_columns

    if is_older := model.suffix.lower() == ".mat":
        files: dict[str, Any] = {"preprocessing": preprocessing, "statistics": statistics}
        fitted: Any = McRBM.from_mat(model, **files, **settings(device, jobs, memory))
    elif preprocessing or statistics or legacy:
        raise ValueError("The older codes' options are for their .mat weights. Leave them out.")
    else:
        fitted = opened(model, device, jobs, memory)
    codes_of = transformer(fitted, reading.notation, legacy)
    known = getattr(fitted, "latent_states", None)
    as_text = [*(keep or []), *sequence_columns(fitted)]
    chunks = read_chunks(table, expecting(fitted, reading), as_text)
    if is_older or (states and known is None):  # then a row's result depends on the other rows
        chunks = iter([pd.concat(chunks)])
    if states and known is None:
        say("This model has no states of its own, so they are numbered by their counts here.")

    def kept(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[[find_column(name, rows) for name in keep or []]]

    def results() -> Iterator[pd.DataFrame]:
        if states and isinstance(known, MarkovStates):
            yield from starmap(
                beside, markov_states(fitted, chunks, codes_of, reading.notation, kept)
            )
            return
        for rows in chunks:
            copied = kept(rows)
            by_position = getattr(fitted, "n_features_in_", None) == rows.shape[1] - copied.shape[1]
            codes = codes_of(rows.drop(columns=copied.columns) if by_position else rows)
            if states:
                on = codes.to_numpy()
                codes = {"state": (known or LatentStates().fit(on)).predict(on)}
            yield beside(copied, codes)

    say(f"Transformed {counted(write_table(results(), output), 'row')}.")
