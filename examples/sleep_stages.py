"""A sleep laboratory's job: from EDF files and 40 scored epochs to a new animal's stages."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

RATE, SECONDS, N_EPOCHS = 128, 4, 1500
STAGES = np.array(["wake", "NREM", "REM"])
PHIMAP = Path(sysconfig.get_path("scripts"), "phimap")
rng = np.random.default_rng(0)


def record(path: Path, gain: float) -> np.ndarray:
    """Write an animal's made-up EEG and EMG, and give its true stages."""
    stage = np.repeat(np.arange(300) % 3, rng.geometric(np.tile([1 / 30, 1 / 40, 1 / 12], 100)))
    stage, n = stage[:N_EPOCHS], N_EPOCHS * SECONDS * RATE

    def size(*by_stage: float) -> np.ndarray:
        return np.repeat(np.take(by_stage, stage) * rng.lognormal(0, 0.3, N_EPOCHS), SECONDS * RATE)

    phase = 2 * np.pi * np.arange(n) / RATE
    eeg = size(1, 3, 0.7) * np.sin(2 * phase) + size(1, 1, 2.5) * np.sin(7 * phase)
    eeg, emg = eeg + rng.normal(size=n), size(3, 1, 0.7) * rng.normal(size=n)
    channels = {"EEG": eeg, "EMG": emg}
    edfio.Edf([edfio.EdfSignal(gain * x, RATE, label=k) for k, x in channels.items()]).write(path)
    return STAGES[stage]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def phimap(command: str) -> None:
        """Run a command among the files."""
        subprocess.run([PHIMAP, *command.split()], cwd=folder, check=True)

    known, truth = record(folder / "mouse1.edf", gain=1), record(folder / "new.edf", gain=20)
    fit = f"fit-rbm mouse1.edf --epoch-seconds {SECONDS} --markov 8 --seed 0 -o lab.phimap"
    phimap(fit)
    phimap("transform lab.phimap mouse1.edf --to-score 40 -o mouse1.csv")
    asked = pd.read_csv(folder / "mouse1.csv")
    asked["stage"] = known[(asked["onset"] // SECONDS).astype(int)]
    asked.to_csv(folder / "mouse1.csv", index=False)
    phimap(f"{fit} --scores mouse1.csv")
    phimap("transform lab.phimap new.edf --states -o stages.csv")
    found = pd.read_csv(folder / "stages.csv")

print(f"The stage is right in {np.mean(found['label'] == truth):.0%} of the new animal's epochs")

figure = Figure(figsize=(11, 5), layout="constrained")
*hypnograms, bottom = figure.subplots(3, sharex=True)
minutes = found["onset"] / 60
for axes, title, stages in zip(hypnograms, ["true", "found"], [truth, found["label"]], strict=True):
    axes.step(minutes, pd.Index(STAGES).get_indexer(stages), where="post", lw=1)
    axes.set(ylabel=title, yticks=range(3), yticklabels=STAGES, ylim=(2.3, -0.3))
bottom.plot(minutes, found["label_probability"], color="0.3", lw=0.8)
bottom.set(xlabel="minutes", ylabel="probability", ylim=(0, 1.05))
figure.savefig("sleep_stages.png", dpi=110)
