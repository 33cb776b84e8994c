"""The report of an mcRBM: its training, its filters, and its samples beside the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.fitted import standardised_weights
from phimap.mcrbm.states.markov import MarkovStates
from phimap.report import drawing, stages, states
from phimap.report.drawing import BLUE, ORANGE, label, picture
from phimap.report.page import Page, Picture, Section
from phimap.tables.names import counted, listed
from phimap.workflows.recordings.model import RecordingModel, findings_of

_MOST_FILTERS = 40
_MOST_HISTOGRAMS = 12
_MOST_CORRELATED = 30
_N_SAMPLES = 2000


def of_recording(model: RecordingModel) -> Page:
    """Report on a model that ``phimap fit-rbm`` made."""
    rbm, (sources, summary, examples, staged, signals) = model.rbm, findings_of(model)
    features = list(model.encoder.get_feature_names_out())
    is_markov = isinstance(model.latent_states, MarkovStates)
    n_rows, n_steps = int(summary.counts.sum()), int(summary.transitions.sum())
    common = np.searchsorted(model.latent_states.counts_.cumsum(), 0.9 * n_rows) + 1
    figures = [
        (f"{model.latent_states.n_states_:,}", "states"),
        (f"{common:,}", "of them hold 90% of the rows"),
    ]
    if n_steps:
        figures.append((f"{summary.n_stays / n_steps:.0%}", "of the steps keep their state"))
    if staged is not None and staged.confusion.any():
        figures.insert(
            0,
            (
                f"{stages.kappa(staged.confusion):.2f}",
                "Cohen's κ with the scorer, on unseen scores",
            ),
        )
    elif summary.label_names:
        figures.append((f"{summary.agreement:.1%}", "of the labels follow from the state"))
    cautions = []
    if summary.has_rest and summary.counts[-1] > n_rows / 2:
        cautions.append(
            f"The {len(summary.counts) - 1} commonest states, which this page shows, hold only "
            f"{1 - summary.counts[-1] / n_rows:.0%} of the rows. For fewer and larger states, fit "
            + (
                "again with a lower --markov."
                if is_markov
                else "again with fewer --units, or with --markov."
            )
        )
    groups = f", in {summary.n_groups:,} groups" * (summary.n_groups > 1)
    return Page(
        f"States in {sources[0] if len(sources) == 1 else 'several files'}",
        f"A mean-covariance RBM learned these states without labels from {counted(n_rows, 'row')} "
        f"of {listed(sources)}{groups}. {signals or ''} {_size(rbm)}",
        figures,
        [
            *(stages.sections(staged, features, bool(signals)) if staged else []),
            *states.sections(summary, features, is_markov),
            *_samples(examples, model.sample(_N_SAMPLES, random_state=0)),
            _filters(rbm, features),
            *_training(rbm),
        ],
        cautions,
    )


def of_estimator(rbm: McRBM) -> Page:
    """Report on what an mcRBM knows of itself, without its rows."""
    numbered = [f"column {j + 1}" for j in range(rbm.n_features_in_)]
    names = getattr(rbm, "feature_names_in_", numbered)
    return Page(
        "A mean-covariance RBM",
        _size(rbm),
        [],
        [_filters(rbm, list(names)), *_training(rbm)],
        [
            "This model was saved from Python, and knows nothing of its rows. For states, and "
            "samples beside the data, make it with phimap fit-rbm."
        ],
    )


def _size(rbm: McRBM) -> str:
    N, M = len(rbm.parameters_.b_c), len(rbm.parameters_.b_m)
    return (
        f"It sees {counted(rbm.n_features_in_, 'feature')} in "
        f"{counted(rbm.n_components_, 'direction')}, has {N} covariance and {M} mean units, and "
        f"trained for {counted(rbm.n_iter_, 'epoch')}."
    )


def _training(rbm: McRBM) -> list[Section]:
    history = rbm.history_
    if not len(history["acceptance"]):
        return []
    epochs = np.arange(-len(history["acceptance"]), 0) + rbm.n_iter_ + 1
    style = {"lw": 1.2, "marker": "." if len(epochs) < 30 else None}
    energies, moves = drawing.small(2.6, 4.4), drawing.small(2.6, 4.4)
    energies.plot(epochs, history["free_energy"], c=BLUE, label="training rows", **style)
    energies.plot(epochs, history["chain_free_energy"], c=ORANGE, label="model's samples", **style)
    energies.set(ylabel="mean free energy")
    energies.legend()
    moves.plot(epochs, 100 * history["acceptance"], c=BLUE, **style)
    moves.set(ylabel="% of the sampler's moves accepted", ylim=(0, 102))
    for ax in (energies, moves):
        ax.set(xlabel="epoch")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    reading = (
        "The two energies should end close together: their level means nothing, and a lasting gap "
        f"calls for more epochs. About {1 - rbm.target_rejection:.0%} of the moves should be "
        "accepted; far fewer means that the sampler was stuck."
    )
    pictures = [picture(energies, "Free energy by epoch"), picture(moves, "Acceptance by epoch")]
    return [Section("Training", reading, pictures)]


def _filters(rbm: McRBM, features: Sequence[str]) -> Section:
    w = rbm.parameters_
    kinds = {
        "covariance factor": (w.C, np.linalg.norm(w.C, axis=0) ** 2 * abs(w.P).sum(axis=1)),
        "mean unit": (w.W, np.linalg.norm(w.W, axis=0)),
    }
    pictures = []
    for kind, (weights, strength) in kinds.items():
        if not weights.size:
            continue
        units = np.argsort(-strength, kind="stable")[:_MOST_FILTERS]
        filters = standardised_weights(rbm, weights[:, units])
        filters /= np.maximum(abs(filters).max(axis=0), np.finfo(float).tiny)
        ax = drawing.small(1 + 0.15 * min(len(features), 40), 4.6)
        drawing.heat_map(ax, filters, features, list(units + 1), cmap="RdBu_r", vmin=-1, vmax=1)
        drawing.name_ticks(ax.xaxis, list(units + 1), most=14, fontsize=8)
        ax.set(xlabel=f"{kind}s, the strongest first")
        pictures.append(picture(ax, f"The weights of each {kind}"))
    return Section(
        "Filters",
        "Each vertical stripe is a weighted sum of standardised features, red for plus and blue "
        "for minus, scaled to its own peak. A mean unit turns on where its sum is high. A "
        "covariance unit turns off where its factors' sums are far from zero, either way.",
        pictures,
    )


def _samples(data: pd.DataFrame, samples: pd.DataFrame) -> list[Section]:
    samples = samples.astype(dict.fromkeys(samples.select_dtypes("number"), float))
    names = [name for name in samples if data[name].notna().any()]
    shown = names[:: -(-len(names) // _MOST_HISTOGRAMS)] if names else []
    found = [
        Section(
            "Samples beside the data",
            f"Grey is {len(data):,} training rows, and the line is {len(samples):,} rows that the "
            "model made up. Where the two differ, the model has missed something. A column of "
            "whole numbers, or one that stops at zero, is given the data's own frequencies."
            + f" These are {len(shown)} of {len(names):,} columns."
            * (len(shown) < len(names)),
            [_histogram(data[name], samples[name]) for name in shown],
        )
    ]
    numeric = [name for name in names if data[name].dtype.kind in "iuf" and data[name].std() > 0]
    if len(numeric) > 1:
        found.append(_together(data[numeric], samples[numeric]))
    return found


def _histogram(data: pd.Series, samples: pd.Series) -> Picture:
    ax = drawing.small(1.7, 3.0)
    if data.dtype.kind in "iufM":
        both = [column.dropna().to_numpy() for column in (data, samples)]
        ends = tuple(pd.concat([data, samples]).quantile([0.002, 0.998]))
        _, edges, _ = ax.hist(both[0], 36, range=ends, color="#c3cad2", density=True)
        ax.hist(both[1], edges, color=BLUE, histtype="step", density=True, lw=1.2)
        ax.set(yticks=[])
        ax.spines["left"].set_visible(False)
        if data.dtype.kind != "M":
            ax.locator_params("x", nbins=4)
    else:
        shares = data.value_counts(normalize=True).head(8)
        made = samples.value_counts(normalize=True).reindex(shares.index, fill_value=0)
        ax.barh(range(len(shares)), shares, color="#c3cad2")
        ax.barh(range(len(shares)), made, fill=False, edgecolor=BLUE, lw=1.2)
        drawing.name_ticks(ax.yaxis, [label(value, 16) for value in shares.index], fontsize=8)
        ax.invert_yaxis()
        ax.xaxis.set_major_formatter("{x:.0%}")
    ax.set_title(label(data.name))
    return picture(ax, f"Data and samples of {data.name}")


def _together(data: pd.DataFrame, samples: pd.DataFrame) -> Section:
    data, samples = data.iloc[:, :_MOST_CORRELATED], samples.iloc[:, :_MOST_CORRELATED]
    real, made = (((rows - data.mean()) / data.std()).fillna(0) for rows in (data, samples))
    axes = np.linalg.eigh(real.T @ real)[1][:, :-3:-1]
    low, high = np.quantile(real @ axes, [0.002, 0.998], axis=0)
    low, high = low - 0.2 * (high - low) - 1e-3, high + 0.2 * (high - low) + 1e-3
    pictures = []
    for title, rows, colour in [("data", real, "#52606d"), ("samples", made, BLUE)]:
        ax = drawing.small(2.8, 3.0)
        ax.scatter(*(rows.to_numpy() @ axes).T, s=3, c=colour, alpha=0.4, lw=0, rasterized=True)
        ax.set(title=title, xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set(xlabel="first direction", ylabel="second direction")
        pictures.append(picture(ax, f"The {title} along the data's two main directions"))
    ax, pairs = drawing.small(2.8, 3.0), np.triu_indices(data.shape[1], 1)
    ax.axline((0, 0), slope=1, c=drawing.GREY, lw=0.8)
    ax.scatter(*(rows.corr().to_numpy()[pairs] for rows in (data, samples)), s=10, c=BLUE)
    ax.set(title="correlations", xlabel="in the data", ylabel="in the samples")
    ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
    return Section(
        "How columns vary together",
        "The two clouds show numeric columns along the data's two main directions, and should have "
        "the same shape. In the third figure each pair of columns is a point, which should lie on "
        "the line.",
        [*pictures, picture(ax, "Correlations in the samples against those in the data")],
    )
