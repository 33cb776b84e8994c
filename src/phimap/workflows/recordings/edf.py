"""An EDF or BDF file, read a few records at a time.

edfio decodes the signals. It would hold a whole BDF file in memory, does not tell where a
discontinuous one's records lie, and takes annotations in UTF-8 only. So the file's layout and its
annotations are read here (Kemp and Olivan, 2003).
"""

import datetime
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from phimap.data.sources import read

SUFFIXES = (".edf", ".bdf")
UNKNOWN_DATE = datetime.date(1985, 1, 1)  # what the standard has an anonymous file say
_FIXED_BYTES, _TIME, _COUNT = 256, slice(176, 184), slice(236, 244)
_JITTER = 0.02  # seconds by which a recorder's clock may err from one record to the next
_ANNOTATIONS = re.compile(rb"([+-][0-9.]+)(?:\x15([0-9.]+))?\x14([^\0]*)")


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
    texts: tuple[slice, ...]  # the bytes of a record that hold annotations, its own onset first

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
        texts = tuple(slice(*ends[j : j + 2]) for j in np.flatnonzero(is_text))
        return cls(
            path, header, n_records if promised < 0 else promised, int(ends[-1]), seconds, texts
        )

    @property
    def has_signals(self) -> bool:
        """Whether it holds more than annotations."""
        return self.record_bytes > sum(part.stop - part.start for part in self.texts)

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
        """When the first record begins, on the laboratory's clock."""
        with warnings.catch_warnings(action="ignore"):  # the two places for the date often differ
            try:
                date = self.records(0, 1).startdate
            except ValueError:
                date = UNKNOWN_DATE
        # Some recorders round the seconds up to 60, which `datetime.time` would refuse.
        if not (time := re.fullmatch(rb" ?(\d+)\D+(\d+)\D+(\d+) *", self.header[_TIME])):
            raise ValueError(f"{self.path.name} has no start time in its header. Export it again.")
        seconds = np.dot(list(map(int, time.groups())), [3600, 60, 1]) + next(self._onsets(), 0.0)
        return datetime.datetime.combine(date, datetime.time()) + datetime.timedelta(0, seconds)

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each unbroken run's first record, and its onset in seconds."""
        if self.header[195:197] != b"+D" or not self.texts:
            return np.zeros(1, int), np.zeros(1)
        onsets = np.fromiter(self._onsets(), float)
        firsts = np.flatnonzero(np.abs(np.diff(onsets, prepend=-np.inf) - self.seconds) > _JITTER)
        return firsts, onsets[firsts] - onsets[0]

    def annotations(self) -> Iterator[tuple[float, float, str]]:
        """Yield each one's onset in seconds from `start`, its duration or 0, and its text."""
        first = next(self._onsets(), 0.0)
        for record in (record for part in self.texts for record in self._bytes(part)):
            for onset, duration, texts in _ANNOTATIONS.findall(record):
                for text in filter(None, texts.split(b"\x14")):
                    yield float(onset) - first, float(duration or 0), _decoded(text)

    def _onsets(self) -> Iterator[float]:
        for record in self._bytes(self.texts[0]) if self.texts else ():
            if not (found := _ANNOTATIONS.match(record)):
                raise ValueError(f"{self.path.name} has a record with no onset. Export it again.")
            yield float(found[1])

    def _bytes(self, part: slice) -> Iterator[bytes]:
        shape = self.n_records, self.record_bytes
        mapped = np.memmap(self.path, np.uint8, "r", len(self.header), shape)
        for start in range(0, self.n_records, 1024):
            yield from (row.tobytes() for row in read(mapped, (slice(start, start + 1024), part)))


def _decoded(text: bytes) -> str:
    """The standard asks for UTF-8, but older scoring programs write Latin-1."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")
