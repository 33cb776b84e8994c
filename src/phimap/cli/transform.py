"""``phimap transform``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap transform lab.phimap new*.edf --states -o stages.csv",
    "phimap transform lab.phimap mouse1.edf --to-score 40 -o mouse1.csv",
    "phimap transform sleep.phimap mouse1.mat --key d > codes.csv",
    "phimap transform sleep.phimap mouse1.mat --key d --states --keep epochsLinked_1",
    "phimap transform ws_fac11_cov11_mean10.mat visData.npz --key data --legacy",
)


@guarded
@options.reads_tables
def transform(
    model: Annotated[Path, typer.Argument(help="A model file, or an older code's .mat weights.")],
    tables: Annotated[list[Path], typer.Argument(help="EDF or BDF files, or tables.")],
    reading: ReadOptions,
    output: options.TableOutput = None,
    states: Annotated[
        bool, typer.Option("--states", help="Write each row's state in place of its features.")
    ] = False,
    to_score: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write the N rows most worth scoring.")
    ] = None,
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
    outputs.check_output(output, model, *tables)
    import pandas as pd

    from phimap.cli.resources import opened, settings
    from phimap.cli.writing import write_table
    from phimap.mcrbm.estimator import McRBM
    from phimap.tables.names import counted
    from phimap.workflows.recordings.edf import is_edf
    from phimap.workflows.recordings.model import signals_of
    from phimap.workflows.recordings.scores import STAGE, write_annotations
    from phimap.workflows.recordings.transforming import Request, transformed

    if output is not None and not is_edf(output) and STAGE not in (keep or ()):
        outputs.check_not_filled_in(output, [STAGE])
    if is_older := model.suffix.lower() == ".mat":
        files: dict[str, Any] = {"preprocessing": preprocessing, "statistics": statistics}
        fitted: Any = McRBM.from_mat(model, **files, **settings(device, jobs, memory))
    elif preprocessing or statistics or legacy:
        raise ValueError("The older codes' options are for their .mat weights. Leave them out.")
    else:
        fitted = opened(model, device, jobs, memory)
    if states and not hasattr(fitted, "latent_states"):
        say("This model has no states of its own, so they are numbered by their counts here.")
    request = Request(reading, tuple(keep or ()), states, to_score, legacy, is_older)
    if output is None or not is_edf(output):
        n_rows = write_table(transformed(fitted, tables, request), output)
    elif (signals := signals_of(fitted)) and states and not to_score and len(tables) == 1:
        epochs = pd.concat(transformed(fitted, tables, request))
        write_annotations(epochs, signals.seconds, output)
        n_rows = len(epochs)
    else:
        raise ValueError("An EDF+ file takes the --states of one signal. For more, write a table.")
    say(f"{'Chose' if to_score else 'Transformed'} {counted(n_rows, 'row')}.")
