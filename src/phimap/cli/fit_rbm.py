"""``phimap fit-rbm``."""

from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say, show_columns, warn
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap fit-rbm mouse*.edf --epoch-seconds 4 --markov 8 --scores mouse1.csv -o lab.phimap",
    "phimap fit-rbm mouse1.mat mouse2.mat --key d -o sleep.phimap",
    "phimap fit-rbm mouse1.mat --key d --time epochsLinked_1 --markov 8 -o a.phimap",
    "phimap fit-rbm mouse1.mat --key d --config input_configuration -o a.phimap --resume",
)


@guarded
@options.reads_tables
def fit_rbm(
    tables: Annotated[
        list[Path], typer.Argument(help="EDF or BDF files, or tables with the same columns.")
    ],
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
        str | None,
        options.column(help="Stages, where they were scored. They only name the states."),
    ] = None,
    scores: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A signal's stages. Repeatable.")
    ] = None,
    epoch_seconds: Annotated[
        float | None, typer.Option(min=0.1, help="The length of a signal's epochs; 30 by default.")
    ] = None,
    channel: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="By default all. Repeatable.")
    ] = None,
    band: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LOW:HIGH", help="In hertz. Repeatable.")
    ] = None,
    log: Annotated[
        bool | None, typer.Option(help="Take logarithms; the default for signals.")
    ] = None,
    rescale: Annotated[
        bool | None,
        typer.Option(help="Scale each group by its own range; the default for signals."),
    ] = None,
    units: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Of each kind. Fewer give fewer states.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes over the rows.")] = None,
    min_count: Annotated[
        int | None,
        typer.Option(min=1, help="The fewest rows of a state; by default there are at most 100."),
    ] = None,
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
    outputs.check_model_output(
        output, *tables, *scores or [], *filter(None, [config, preprocessing])
    )
    if markov and min_count:
        raise ValueError("--min-count is for states that are patterns. Leave it out with --markov.")
    from phimap.cli.resources import settings
    from phimap.compute.engine import Engine
    from phimap.mcrbm.estimator import McRBM
    from phimap.mcrbm.legacy.files import read_flags
    from phimap.mcrbm.states.latent import LatentStates
    from phimap.mcrbm.states.markov import MarkovStates
    from phimap.storage import save
    from phimap.tables.diagnostics import spelled_alike
    from phimap.tables.given import training_chunks
    from phimap.tables.names import counted, listed
    from phimap.tables.roles import Roles
    from phimap.workflows.recordings.edf import is_edf
    from phimap.workflows.recordings.files import by_name, epochs_of
    from phimap.workflows.recordings.fitting import Recordings
    from phimap.workflows.recordings.scores import STAGE, with_stages
    from phimap.workflows.recordings.signals import ONSET, TIME, USUAL_EPOCH, Band, Signals

    given: dict[str, Any] = dict.fromkeys(
        ["n_factors", "n_covariance_units", "n_mean_units"], units
    )
    given |= {"max_iter": epochs, "random_state": seed}
    arguments = settings(device, jobs, memory) | {k: v for k, v in given.items() if v is not None}
    if config is not None:
        rbm = McRBM.from_config(config, preprocessing=preprocessing, **arguments)
    else:
        rbm = McRBM(preprocessing=read_flags(preprocessing) if preprocessing else None, **arguments)

    paths, signals = by_name(tables), None
    columns = [tuple(given or ()) for given in (drop, categorical, numeric)]
    if is_edf(tables[0]):
        if group or time or labels:
            raise ValueError(
                "Each signal is a group with its own clock, and its labels are --scores. "
                "Leave out --group, --time and --labels."
            )
        bands = list(map(Band.parse, band or []))
        signals = Signals.of(tables[0], epoch_seconds or USUAL_EPOCH, channel or [], bands)
        signals, frames = epochs_of(paths, signals, Engine.of(rbm), may_drop=not channel)
        frames = with_stages(frames, scores or [], signals.seconds, reading)
        say(str(signals))
        files: Any = {name: partial(iter, [frame]) for name, frame in frames.items()}
        named = STAGE if scores else None
        roles = Roles(
            None, None, None, TIME, named, (ONSET, *columns[0]), (), (*signals.columns(),)
        )
    elif scores or epoch_seconds or channel or band:
        raise ValueError(
            "--scores, --epoch-seconds, --channel and --band are for EDF and BDF files. "
            "A table's stages are --labels."
        )
    else:
        as_text = list(filter(None, [group, time, labels]))
        files = {name: training_chunks(path, reading, as_text) for name, path in paths.items()}
        roles = Roles(None, None, group, time, labels, *columns)
    recordings = Recordings.of(files, roles, reading.notation, bool(config or preprocessing))
    recordings = replace(recordings, signals=signals)
    scaling = {
        k: bool(signals) if v is None else v for k, v in [("log", log), ("rescale", rescale)]
    }
    checkpoint = output.with_name(output.name + ".checkpoint")
    earlier = _earlier(checkpoint) if resume else None
    if not (config or preprocessing):
        recordings = recordings.screened(keeps_constants=not any(scaling.values()))
    say(f"{counted(recordings.scan.n_rows, 'row')} from {counted(len(tables), 'file')}.")
    if signals is None:
        show_columns(recordings.summary)
    for warning in recordings.warnings():
        warn(warning)

    if checkpoint.exists() and not resume:
        _move_aside(checkpoint)
    states = MarkovStates(markov, seed) if markov else LatentStates(min_count=min_count or "auto")
    try:
        model = recordings.fit(rbm, states, earlier, partial(save, path=checkpoint), **scaling)
    except KeyboardInterrupt:
        say("Stopped. The same command with --resume goes on from the last whole epoch.")
        raise
    save(model, output)
    checkpoint.unlink(missing_ok=True)
    if hasattr(states, "classes_"):
        n_scored = counted(int(states.table_.sum()), "scored row")
        say(f"The stages are {listed(states.classes_.tolist())}, from {n_scored}.")
        if doubt := spelled_alike(labels or STAGE, states.classes_):
            warn(doubt)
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
