"""Functions drawn from a stationary kernel's prior."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtri

from phimap.compute.engine import Engine
from phimap.kernels.markov import Markov
from phimap.kernels.stationary import Stationary

_DECADES = 12  # of the spectrum's tail, down to the least noise of a row


class Waves(NamedTuple):
    """Functions from a stationary kernel's prior, as sums of random Fourier features."""

    frequencies: np.ndarray  # (f, d)
    amplitudes: np.ndarray  # (2, f, functions)  of the cosines and the sines

    @classmethod
    def draw(
        cls, kernel: Stationary | Markov, n_each: int, count: int, rng: np.random.Generator
    ) -> "Waves":
        """Draw `count` functions on `n_each` frequencies a term.

        Among dense rows only the spectrum's far tail is still uncertain, and plain draws would miss
        it. So half of the frequencies are spread evenly over the tail's decades, and all weighted.
        """
        if isinstance(kernel, Markov):
            frequencies, variances = kernel.spectrum(n_each, rng)
            normal = rng.standard_normal((2, len(variances), count))
            along = np.pad(frequencies[:, None], ((0, 0), (kernel.column, 0)))
            return cls(along, np.sqrt(variances)[:, None] * normal)
        (n_terms, d), half = kernel.stretch.shape, n_each // 2
        even = (np.arange(half) + 1 - rng.random((2, n_terms, half))) / half
        tails = np.hstack([even[0], 10 ** (-_DECADES * even[1])])
        shares = 1 / (1 + 1 / (tails * _DECADES * np.log(10)))
        shares *= (kernel.weights / shares.sum(axis=1))[:, None]
        radii = np.array([_radii(*term, d) for term in zip(kernel.orders, tails, strict=True)])
        directions = rng.standard_normal((*tails.shape, d))
        directions *= (radii / np.linalg.norm(directions, axis=2))[..., None]
        amplitudes = np.sqrt(shares).reshape(-1, 1) * rng.standard_normal((2, tails.size, count))
        return cls((directions * kernel.stretch[:, None]).reshape(-1, d), amplitudes)

    @property
    def n_functions(self) -> int:
        """The number of functions."""
        return self.amplitudes.shape[2]

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the functions at some rows: (n, functions)."""
        out = np.empty((len(z), self.n_functions))

        def fill(part: slice) -> None:
            phases = z[part, : self.frequencies.shape[1]] @ self.frequencies.T
            out[part] = np.cos(phases) @ self.amplitudes[0] + np.sin(phases) @ self.amplitudes[1]

        engine.each(fill, engine.slices(len(z), 24 * len(self.frequencies), 256))
        return out


def _radii(order: int, tails: np.ndarray, d: int) -> np.ndarray:
    """Give the frequencies beyond which these shares of a kernel's spectrum lie."""
    if not order:
        return np.sqrt(chdtri(d, tails))
    # The spectrum of a Matérn-ν kernel is Student's t with 2ν degrees of freedom.
    below = betaincinv(order / 2, d / 2, tails)
    return np.sqrt(order * (1 - below) / below)
