"""``phimap fit-rbm``."""

from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say, show_columns, warn
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap fit-rbm mouse1.mat mouse2.mat --key d -o sleep.phimap",
    "phimap fit-rbm mouse1.mat --key d --time epochsLinked_1 --markov 8 -o a.phimap",
    "phimap fit-rbm mouse1.mat --key d --config input_configuration -o a.phimap --resume",
)


@guarded
@options.reads_tables
def fit_rbm(
    tables: Annotated[list[Path], typer.Argument(help="Files with the same columns.")],
    output: options.ModelOutput,
    reading: ReadOptions,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    group: Annotated[
        str | None, options.column(help="Each row's animal; by default each file is one.")
    ] = None,
    time: Annotated[
        str | None, options.column(help="Epochs, seconds or dates, which show the breaks.")
    ] = None,
    labels: Annotated[
        str | None, options.column(help="Stages to compare with, in the report only.")
    ] = None,
    units: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Of each kind. Fewer give fewer states.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes over the rows.")] = None,
    min_count: Annotated[int, typer.Option(min=1, help="The fewest rows of a state.")] = 1,
    markov: Annotated[
        int | None,
        typer.Option(min=1, max=256, metavar="N", help="Find N states that follow time instead."),
    ] = None,
    config: Annotated[Path | None, options.older("Its input_configuration file.")] = None,
    preprocessing: options.Preprocessing = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint of a run that was stopped.")
    ] = False,
    seed: options.Seed = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Learn features and states from recordings, without labels, with an mcRBM."""
    options.check_output(output, *tables, *filter(None, [config, preprocessing]))
    if markov and min_count > 1:
        raise ValueError("--min-count is for states that are patterns. Leave it out with --markov.")
    from phimap.cli.resources import settings
    from phimap.mcrbm.estimator import McRBM
    from phimap.mcrbm.legacy.files import read_flags
    from phimap.mcrbm.states.latent import LatentStates
    from phimap.mcrbm.states.markov import MarkovStates
    from phimap.storage import save
    from phimap.tables.given import training_chunks
    from phimap.tables.names import counted
    from phimap.tables.roles import Roles
    from phimap.workflows.recordings.fitting import Recordings

    given: dict[str, Any] = dict.fromkeys(
        ["n_factors", "n_covariance_units", "n_mean_units"], units
    )
    given |= {"max_iter": epochs, "random_state": seed}
    arguments = settings(device, jobs, memory) | {k: v for k, v in given.items() if v is not None}
    if config is not None:
        rbm = McRBM.from_config(config, preprocessing=preprocessing, **arguments)
    else:
        rbm = McRBM(preprocessing=read_flags(preprocessing) if preprocessing else None, **arguments)

    names = [path.name for path in tables]
    names = names if len(set(names)) == len(names) else [str(path) for path in tables]
    if len({path.resolve() for path in tables}) < len(tables):
        raise ValueError("A file is named twice. Name each once.")
    as_text = list(filter(None, [group, time, labels]))
    files = {n: training_chunks(p, reading, as_text) for n, p in zip(names, tables, strict=True)}
    columns = (tuple(given or ()) for given in (drop, categorical, numeric))
    roles = Roles(None, None, group, time, labels, *columns)
    recordings = Recordings.of(files, roles, reading.notation, bool(config or preprocessing))
    checkpoint = output.with_name(output.name + ".checkpoint")
    earlier = _earlier(checkpoint) if resume else None
    # A checkpoint of the first release may have been trained on counters and clocks.
    n_features = len(recordings.encoder.get_feature_names_out())
    if earlier is None or earlier.rbm.n_features_in_ < n_features:
        recordings = recordings.without_clocks()
    say(f"{counted(recordings.scan.n_rows, 'row')} from {counted(len(tables), 'file')}.")
    show_columns(recordings.summary)
    for warning in recordings.warnings():
        warn(warning)

    if checkpoint.exists() and not resume:
        _move_aside(checkpoint)
    states = MarkovStates(markov, seed) if markov else LatentStates(min_count=min_count)
    try:
        model = recordings.fit(rbm, states, earlier, partial(save, path=checkpoint))
    except KeyboardInterrupt:
        say("Stopped. The same command with --resume goes on from the last whole epoch.")
        raise
    save(model, output)
    checkpoint.unlink(missing_ok=True)
    found = counted(states.n_states_, "state")
    say(f"Found {found} after {counted(model.rbm.n_iter_, 'epoch')}. Saved the model as {output}.")


def _move_aside(checkpoint: Path) -> None:
    names = (checkpoint.with_name(f"{checkpoint.name}.{number}") for number in count(1))
    aside = checkpoint.rename(next(name for name in names if not name.exists()))
    warn(
        f"Training starts anew, so the checkpoint of an earlier run was moved to {aside}. To go "
        f"on from it, rename it {checkpoint.name} and give --resume."
    )


def _earlier(path: Path) -> Any:
    from phimap.storage import load
    from phimap.workflows.recordings.fitting import Checkpoint

    if not path.exists():
        warn(f"There is no checkpoint {path}, so training starts from the beginning.")
        return None
    if not isinstance(earlier := load(path), Checkpoint):
        raise ValueError(f"{path} is no checkpoint. Move it away, and leave --resume out.")
    say(f"Resuming after epoch {earlier.rbm.n_iter_:,}.")
    return earlier
