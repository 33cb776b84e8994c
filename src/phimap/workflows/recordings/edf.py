"""An EDF or BDF file, read a few records at a time.

edfio decodes them. It would hold a whole BDF file in memory, and does not tell where a
discontinuous one's records lie, so the file's layout is read here (Kemp and Olivan, 2003).
"""

import datetime
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from phimap.data.sources import read

SUFFIXES = (".edf", ".bdf")
UNKNOWN_DATE = datetime.date(1985, 1, 1)  # what the standard has an anonymous file say
_FIXED_BYTES, _COUNT = 256, slice(236, 244)


def is_edf(path: Path) -> bool:
    """Say whether a file is one, by its suffix."""
    return path.suffix.lower() in SUFFIXES


@dataclass(frozen=True)
class Edf:
    """A file's header, and where its records are."""

    path: Path
    header: bytes
    n_records: int
    record_bytes: int
    seconds: float  # of a record
    clock: slice | None  # the bytes of a record that say when it starts, if it may have gaps

    @classmethod
    def open(cls, path: Path) -> "Edf":
        """Read the header, and refuse a file that is cut or is of another format."""
        with path.open("rb") as file:
            try:
                header = file.read(_FIXED_BYTES)
                n = int(header[252:256])
                header += file.read(_FIXED_BYTES * n)
                fields = header[_FIXED_BYTES + 216 * n :]
                width = 3 if header[0] == 0xFF else 2
                ends = width * np.cumsum([0, *(int(fields[8 * j :][:8]) for j in range(n))])
                promised, seconds = int(header[_COUNT]), float(header[244:252])
                n_records, left = divmod(path.stat().st_size - len(header), int(ends[-1]))
            except (ValueError, IndexError, ZeroDivisionError):
                raise ValueError(
                    f"{path.name} has no whole EDF or BDF header. Copy or export it again."
                ) from None
        if n_records < max(promised, 1) or (left and promised < 0):
            raise ValueError(
                f"{path.name} is cut short: it has {n_records:,} whole records"
                f"{f' of {promised:,}' * (promised > 0)}. Copy or export it again."
            )
        is_text = [b"DF Annotations" in header[_FIXED_BYTES + 16 * j :][:16] for j in range(n)]
        clock = None
        if header[195:197] == b"+D" and any(is_text):
            clock = slice(*ends[is_text.index(True) :][:2])
        return cls(
            path, header, n_records if promised < 0 else promised, int(ends[-1]), seconds, clock
        )

    def records(self, start: int, stop: int) -> Any:
        """Give some records, as edfio's file of them alone."""
        header = bytearray(self.header)
        header[_COUNT] = f"{stop - start:<8}".encode()
        with self.path.open("rb") as file:
            file.seek(len(header) + start * self.record_bytes)
            data = bytes(header) + file.read((stop - start) * self.record_bytes)
        reader = edfio.read_bdf if header[0] == 0xFF else edfio.read_edf
        return reader(data, header_encoding="latin-1")

    @property
    def start(self) -> datetime.datetime:
        """When the recording began, on the laboratory's clock."""
        first = self.records(0, 1)
        with warnings.catch_warnings(action="ignore"):  # the two places for the date often differ
            try:
                date = first.startdate
            except ValueError:
                date = UNKNOWN_DATE
        return datetime.datetime.combine(date, first.starttime)

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each unbroken run's first record, and its onset in seconds."""
        if self.clock is None:
            return np.zeros(1, int), np.zeros(1)
        shape, onsets = (self.n_records, self.record_bytes), list[float]()
        mapped = np.memmap(self.path, np.uint8, "r", len(self.header), shape)
        for start in range(0, self.n_records, 1024):
            own = read(mapped, (slice(start, start + 1024), self.clock))
            onsets += [float(row.tobytes().partition(b"\x14")[0]) for row in own]
        firsts = np.flatnonzero(np.abs(np.diff(onsets, prepend=-np.inf) - self.seconds) > 1e-3)
        return firsts, np.array(onsets)[firsts] - onsets[0]
