"""Functions drawn from a kernel's prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtri, gammainccinv

from phimap.compute.engine import Engine
from phimap.kernels.fused import QUADRATIC, RBF
from phimap.kernels.markov import Markov
from phimap.kernels.terms import TermKernel

_DECADES = 12  # of the spectrum's tail, down to the least noise of a row


class Waves(NamedTuple):
    """Functions from a kernel's prior, as sums of random Fourier features."""

    embed: Callable[[np.ndarray], np.ndarray]
    frequencies: np.ndarray  # (f, embedded columns)
    amplitudes: np.ndarray  # (2, f, functions)  of the cosines and the sines

    @classmethod
    def draw(
        cls, kernel: TermKernel | Markov, n_each: int, count: int, rng: np.random.Generator
    ) -> "Waves":
        """Draw `count` functions on `n_each` frequencies a term.

        Among dense rows only the spectrum's far tail is still uncertain, and plain draws would miss
        it. So half of the frequencies are spread evenly over the tail's decades, and all weighted.
        """
        if isinstance(kernel, Markov):
            frequencies, variances = kernel.spectrum(n_each, rng)
            normal = rng.standard_normal((2, len(variances), count))
            along = np.pad(frequencies[:, None], ((0, 0), (kernel.column, 0)))
            return cls(np.asarray, along, np.sqrt(variances)[:, None] * normal)
        (orders, _, spans), n_terms, half = kernel.terms, kernel.n_terms, n_each // 2
        even = (np.arange(half) + 1 - rng.random((2, n_terms, half))) / half
        tails = np.hstack([even[0], 10 ** (-_DECADES * even[1])])
        shares = 1 / (1 + 1 / (tails * _DECADES * np.log(10)))
        shares *= (kernel.weights / shares.sum(axis=1))[:, None]
        frequencies = np.zeros((*tails.shape, spans.max()))
        for own, order, tail, (start, middle, stop) in zip(
            frequencies, orders, tails, spans, strict=True
        ):
            if start < middle:  # The rough columns set the tail, and the others are an RBF's.
                own[:, start:middle] = _cauchy(tail, middle - start, rng)
                own[:, middle:stop] = rng.standard_normal((len(tail), stop - middle))
            else:
                own[:, start:stop] = _drawn(order, tail, stop - start, rng)
        amplitudes = np.sqrt(shares).reshape(-1, 1) * rng.standard_normal((2, tails.size, count))
        return cls(kernel.embed, frequencies.reshape(tails.size, -1), amplitudes)

    @property
    def n_functions(self) -> int:
        """The number of functions."""
        return self.amplitudes.shape[2]

    def __call__(self, z: np.ndarray, engine: Engine) -> np.ndarray:
        """Give the functions at some rows: (n, functions)."""
        out = np.empty((len(z), self.n_functions))

        def fill(part: slice) -> None:
            phases = self.embed(z[part])[:, : self.frequencies.shape[1]] @ self.frequencies.T
            out[part] = np.cos(phases) @ self.amplitudes[0] + np.sin(phases) @ self.amplitudes[1]

        engine.each(fill, engine.slices(len(z), 24 * len(self.frequencies), 256))
        return out


def _cauchy(tails: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
    """Do as `_drawn` for the Manhattan distance. The largest of d Cauchy draws sets the tail."""
    within = rng.random((len(tails), d))
    within[np.arange(len(tails)), rng.integers(d, size=len(tails))] = 1
    quantiles = within * (1 - tails[:, None]) ** (1 / d)
    return rng.choice([-1, 1], within.shape) * np.tan(np.pi / 2 * quantiles)


def _drawn(order: int, tails: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
    """Draw frequencies beyond which these shares of a term's spectrum lie."""
    normal = rng.standard_normal((len(tails), d))
    if order == QUADRATIC:  # It is a mixture of RBF terms, whose precisions are gamma distributed.
        return normal * np.sqrt(2 * gammainccinv(2, tails))[:, None]
    if order == RBF:
        squares = chdtri(d, tails)
    else:  # The spectrum of a Matérn-ν kernel is Student's t with 2ν degrees of freedom.
        below = betaincinv(order / 2, d / 2, tails)
        squares = order * (1 - below) / below
    return normal * (np.sqrt(squares) / np.linalg.norm(normal, axis=1))[:, None]
