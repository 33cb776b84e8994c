"""From signals to a table with a row of band powers for each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import welch
from sklearn.utils import gen_batches

from phimap.compute.engine import Engine
from phimap.tables.names import distinct, find_columns, listed, quoted
from phimap.workflows.recordings.edf import Edf

ONSET, TIME = "onset", "time"
USUAL_EPOCH = 30.0
_WINDOW = 4.0  # seconds, of Welch's segments, or half an epoch if that is less
_CLIPPED = 0.05  # the share of an epoch's samples that may lie at the ends of the range
_BYTES_AT_ONCE, _WORKING_COPIES = 2**22, 40
_MOST_EPOCHS = 20_000_000
_NO_SIGNALS = ("status", "trigger")  # BioSemi's channel of event codes, and other makers'
# A header is read as Latin-1, so the micro sign and the Greek mu of UTF-8 come as two letters.
_MICRO = ("u", "µ", *(letter.encode().decode("latin-1") for letter in "\u00b5\u03bc"))
_VOLTS = {"V": 1.0, "mV": 1e-3, "nV": 1e-9} | {f"{prefix}V": 1e-6 for prefix in _MICRO}


class Band(NamedTuple):
    """Frequencies from `low` up to `high`, in hertz."""

    name: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> "Band":
        """Read ``NAME=LOW:HIGH``."""
        name, _, ends = text.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            low = high = 0.0
        if not (name and 0 <= low < high):
            raise ValueError(f"--band {quoted(text)} is no band. Write it as theta=6:9, in hertz.")
        return cls(name, low, high)

    def __str__(self) -> str:
        return f"{self.name} {self.low:g} to {self.high:g} Hz"


_EDGES = {"delta": 0.5, "theta": 4, "alpha": 8, "sigma": 12, "beta": 16, "gamma": 30, "": 45}
_BANDS = tuple(map(Band, _EDGES, _EDGES.values(), [*_EDGES.values()][1:]))


@dataclass(frozen=True)
class Signals:
    """How a recording becomes a table: the epoch's length, and the bands of each channel."""

    seconds: float
    bands: dict[str, tuple[Band, ...]]
    volts: dict[str, float]  # the unit to which a channel of voltages is converted

    @classmethod
    def of(
        cls, path: Path, seconds: float, channels: Sequence[str], bands: Sequence[Band]
    ) -> "Signals":
        """By default take all channels, each in the usual bands that its rate can show."""
        found = _channels(Edf.open(path))
        rates = {name: own.sampling_frequency for name, own in found.items()}
        volts = {name: unit for name, own in found.items() if (unit := _volts(own))}
        if len({band.name for band in bands}) < len(bands):
            raise ValueError("Two bands have one name. Give each --band its own.")
        names = find_columns(channels, rates, "channel") if channels else list(rates)
        names = [name for name in names if channels or name.lower() not in _NO_SIGNALS] or names
        shown = {n: tuple(b for b in bands or _BANDS if b.high <= rates[n] / 2) for n in names}
        # What was asked for by name is kept, so that `table` refuses it with the reason.
        kept = {n: tuple(bands) or own or _BANDS for n, own in shown.items() if own or channels}
        return cls(seconds, kept or dict.fromkeys(names, tuple(bands or _BANDS)), volts)

    def columns(self, channel: str | None = None) -> list[str]:
        """Give the names of a channel's columns, or of all."""
        channels = self.bands if channel is None else [channel]
        return [f"{name}_{band.name}" for name in channels for band in self.bands[name]]

    def without_dead(self, tables: Sequence[pd.DataFrame]) -> "Signals":
        """Leave out the channels that are mostly flat or clipped, unless all are."""
        has_power = pd.concat(tables).notna().mean()
        shares = {name: has_power[self.columns(name)[0]] for name in self.bands}
        alive = {n: own for n, own in self.bands.items() if shares[n] >= max(shares.values()) / 2}
        return replace(self, bands=alive)

    def table(self, path: Path, engine: Engine) -> pd.DataFrame:
        """Give each epoch's onset, time and powers: NaN if it is flat or clipped."""
        edf = Edf.open(path)
        own = _channels(edf)
        try:
            places = [list(own).index(name) for name in find_columns(self.bands, own, "channel")]
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from None
        onsets, positions = self._epochs(edf)
        powers = np.empty((len(onsets), len(self.columns())))

        def fill(part: slice) -> None:
            at = positions[part]
            first, last = int(at[0] / edf.seconds), np.ceil((at[-1] + self.seconds) / edf.seconds)
            signals = edf.records(first, min(int(last) + 1, edf.n_records)).signals
            each = zip(places, self.bands, strict=True)
            found = [self._powers(signals[j], at - first * edf.seconds, name) for j, name in each]
            powers[part] = np.hstack(found)

        room = min(_BYTES_AT_ONCE, engine.memory // (_WORKING_COPIES * engine.n_threads))
        n_at_once = max(int(room * edf.seconds / (edf.record_bytes * self.seconds)), 1)
        engine.each(fill, list(gen_batches(len(onsets), n_at_once)), path.name)
        times = {ONSET: onsets, TIME: edf.start + pd.to_timedelta(onsets, "s")}
        return pd.DataFrame(
            times | dict(zip(self.columns(), powers.T, strict=True)), np.arange(len(onsets)) + 1
        )

    def _epochs(self, edf: Edf) -> tuple[np.ndarray, np.ndarray]:
        """Give the onsets of each run's whole epochs, and how far into the records each lies."""
        firsts, starts = edf.runs()
        lengths = np.diff(firsts, append=edf.n_records) * edf.seconds
        counts = ((lengths + 1e-6) / self.seconds).astype(int)
        if counts.sum() > _MOST_EPOCHS:
            raise ValueError(
                f"{edf.path.name} has over {_MOST_EPOCHS:,} epochs. Raise --epoch-seconds."
            )
        if not counts.any():
            raise ValueError(
                f"{edf.path.name} holds no whole epoch of {self.seconds:g} s. "
                "Lower --epoch-seconds."
            )
        run = np.arange(len(counts)).repeat(counts)
        within = self.seconds * (np.arange(len(run)) - (counts.cumsum() - counts)[run])
        return (starts[run] + within).round(6), firsts[run] * edf.seconds + within

    def _powers(self, signal: Any, starts: np.ndarray, channel: str) -> np.ndarray:
        rate, bands = signal.sampling_frequency, self.bands[channel]
        n, window = int(self.seconds * rate), max(int(min(_WINDOW, self.seconds / 2) * rate), 1)
        frequencies = np.fft.rfftfreq(window, 1 / rate)
        inside = np.array([(frequencies >= low) & (frequencies < high) for _, low, high in bands])
        for band, own in zip(bands, inside, strict=True):
            if band.high > rate / 2:
                raise ValueError(
                    f"The channel {quoted(signal.label)} has {rate:g} samples a second, so it "
                    f"shows nothing above {rate / 2:g} Hz, and not {band}. Choose with --band and "
                    "--channel."
                )
            if not own.any():
                raise ValueError(
                    f"{band} is too narrow for epochs of {self.seconds:g} s. Widen it."
                )
        each = sliding_window_view(signal.digital, n)
        epochs = each[np.minimum(np.round(starts * rate).astype(int), len(each) - 1)]
        is_flat = (np.ptp(epochs[:, : n // 4 * 4].reshape(len(epochs), 4, -1), axis=2) == 0).any(
            axis=1
        )
        low, high = sorted(signal.digital_range)
        is_clipped = np.mean((epochs <= low) | (epochs >= high), axis=1) > _CLIPPED
        centred = (epochs - epochs[:, :1].astype(np.int32)).astype(np.float32)
        gain = np.ptp(signal.physical_range) / max(high - low, 1) or 1.0
        if channel in self.volts and (unit := _volts(signal)):
            gain *= unit / self.volts[channel]
        powers = welch(centred, rate, nperseg=window)[1] @ (inside.T * gain**2 * rate / window)
        return np.where((is_flat | is_clipped)[:, None], np.nan, powers)

    def __str__(self) -> str:
        alike: dict[tuple[Band, ...], list[str]] = {}
        for name, bands in self.bands.items():
            alike.setdefault(bands, []).append(name)
        each = (f"{listed(names)} in {', '.join(map(str, own))}" for own, names in alike.items())
        return f"Each epoch of {self.seconds:g} s has the powers of {'; and of '.join(each)}."


def _volts(signal: Any) -> float | None:
    return _VOLTS.get(signal.physical_dimension.strip().replace("v", "V").replace("U", "u"))


def _channels(edf: Edf) -> dict[str, Any]:
    if not edf.seconds or not (signals := edf.records(0, 1).signals):
        raise ValueError(
            f"{edf.path.name} holds no signals. If it has stages, give it as --scores."
        )
    return dict(zip(distinct([signal.label for signal in signals]), signals, strict=True))
