"""What the user gave, and the settings that tuning makes of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phimap.gp.factor import row_noise
from phimap.gp.input_map import InputMap
from phimap.gp.posteriors.base import Observed
from phimap.gp.rows import Rows
from phimap.gp.tuning.candidates import Candidate
from phimap.kernels.base import Kernel
from phimap.kernels.objects import is_object


@dataclass(frozen=True)
class Given:
    """The user's values, in the data's own units. None is to be learned."""

    kernel: Any  # "auto", a name, or a scikit-learn kernel without its white term
    length_scale: np.ndarray | None  # (d,)
    signal_variance: float | None
    noise_variance: float | None
    prior_mean: np.ndarray | None  # (t,)
    white: Any = None  # the kernel object's WhiteKernel

    @property
    def is_auto(self) -> bool:
        """Whether the kind of kernel is to be chosen."""
        return isinstance(self.kernel, str) and self.kernel == "auto"

    @property
    def own_amplitudes(self) -> bool:
        """Whether no variance is given, so that each target can have its own."""
        named = not is_object(self.kernel)
        return named and self.signal_variance is None and self.noise_variance is None

    def equals(self, other: "Given") -> bool:
        """Say whether two calls were given the same."""
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Settings:
    """``y = mean + amplitude · (f(inputs(x)) + ε)``, with a kernel of variance 1 for f."""

    inputs: InputMap
    kernel: Kernel
    noise: float  # the variance of ε
    mean: np.ndarray  # (t,)
    amplitude: np.ndarray  # (t,)
    candidate: Candidate  # where a warm start resumes

    def observe(self, rows: Rows) -> Observed:
        """Give rows as a posterior sees them."""
        Y = np.ascontiguousarray((rows.Y - self.mean) / self.amplitude)
        return Observed(self.inputs(rows.X), Y, row_noise(self.noise, rows.weights))
