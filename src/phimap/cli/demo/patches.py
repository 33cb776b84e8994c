"""The mcRBM half of the demo: a model of small patches of two photographs."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture

from phimap.mcrbm.estimator import McRBM

SIDE = 8
_BAND = 40  # pixels; every fourth band of a photograph is held out


def run(folder: Path, console: Console, n_patches: int = 60_000, n_epochs: int = 8) -> None:
    """Train on patches, print held-out log densities, and draw the filters and some samples."""
    train, test = _patches(n_patches, np.random.default_rng(0))
    start = time.perf_counter()
    rbm = McRBM(96, n_mean_units=32, batch_size=64, max_iter=n_epochs, random_state=0)
    rbm.fit(train)
    seconds = time.perf_counter() - start
    log_z = rbm.log_partition(n_steps=200 * n_epochs)
    gaussian = GaussianMixture(reg_covar=0).fit(train)

    table = Table("model", "held-out log density, nats", title="Patches of the sample photographs")
    table.add_row("Gaussian", f"{gaussian.score(test):.1f}")
    score = rbm.score(test)
    table.add_row("mcRBM", f"{score:.1f}")
    table.add_row("mcRBM, by reverse annealing", f"{score + log_z.estimate - log_z.reverse:.1f}")
    console.print(table)

    # The weights act on whitened rows; `pixels` is that map, without its shift.
    pixels = rbm.preprocess(np.eye(SIDE**2 - 1)) - rbm.preprocess(np.zeros((1, SIDE**2 - 1)))
    shown = [test[:64], rbm.sample(64), gaussian.set_params(random_state=0).sample(64)[0]]
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    filters = filter_pictures(rbm.parameters_.C, pixels)
    most_local = np.sort((filters**2).sum(axis=1).argsort()[:64])
    panels = {"The 64 most local of 96 filters": filters[most_local]}
    titles = "Held-out patches", "mcRBM samples", "Gaussian samples"
    panels |= {title: completed(rows) / 0.25 for title, rows in zip(titles, shown, strict=True)}
    for axes, (title, pictures) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(mosaic(pictures, 8), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "mcrbm.png", dpi=110)
    console.print(
        f"Trained on {len(train):,} patches in {seconds:.1f} s. Figure: {folder / 'mcrbm.png'}",
        markup=False,
        soft_wrap=True,
    )


def _patches(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Give training and test patches, from separate bands of the photographs."""
    bands = []
    for photograph in load_sample_images().images:
        # Halving the size averages away the JPEG blocks, which a model would learn instead.
        grey = photograph[: len(photograph) // 2 * 2].mean(axis=2)
        grey = np.round(grey.reshape(len(grey) // 2, 2, -1, 2).mean(axis=(1, 3)))
        bands += np.split(grey, grey.shape[1] // _BAND, axis=1)
    parts = []
    for held_out, n_wanted in (False, count), (True, count // 6):
        chosen = [band for i, band in enumerate(bands) if (i % 4 == 1) == held_out]
        patches = np.concatenate([extract_patches_2d(band, (SIDE, SIDE)) for band in chosen])
        eighths = np.array_split(patches[rng.permutation(len(patches))[:n_wanted]], 8)
        # Turned and mirrored, since two photographs have few of the orientations.
        turned = [np.rot90(part.mT if k > 3 else part, k, (1, 2)) for k, part in enumerate(eighths)]
        parts.append(dequantised(rng.permutation(np.concatenate(turned)), rng))
    return parts[0], parts[1]


def dequantised(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn grey patches of 0 to 255 into continuous rows, less their mean and their last pixel."""
    rows = (patches + rng.random(patches.shape)).reshape(len(patches), -1) / 256
    return (rows - rows.mean(axis=1, keepdims=True))[:, :-1]


def completed(rows: np.ndarray) -> np.ndarray:
    """Give back the last pixel, which makes each patch sum to zero."""
    return np.column_stack([rows, -rows.sum(axis=1)])


def filter_pictures(weights: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Give what each column of weights computes from a patch's pixels, scaled to a peak of 1."""
    filters = np.pad((pixels @ weights).T, [(0, 0), (0, 1)])
    filters -= filters.mean(axis=1, keepdims=True)
    return filters / abs(filters).max(axis=1, keepdims=True)


def mosaic(pictures: np.ndarray, across: int) -> np.ndarray:
    """Lay flat patches out in whole rows of a grid, with gaps of NaN."""
    tiles = pictures[: len(pictures) // across * across].reshape(-1, across, SIDE, SIDE)
    tiles = np.pad(tiles, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return tiles.swapaxes(1, 2).reshape(-1, across * (SIDE + 1))[:-1, :-1]
