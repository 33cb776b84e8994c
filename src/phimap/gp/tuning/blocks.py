"""The blocks of rows that tuning scores."""

from collections.abc import Mapping
from typing import NamedTuple

from phimap.compute.backend import Array, backend_of, diagonal
from phimap.compute.engine import Engine
from phimap.features.base import Basis
from phimap.gp.factor import NOISE_FLOOR, add_to_diagonal
from phimap.gp.posteriors.base import Observed
from phimap.kernels.base import Kernel

# Python's share of a stack holds the GIL, so stacks should be large; but they should stay in the
# cache, and be enough for all threads.
_ENTRIES, _STACKS = 2**18, 4
# Staying above the floor of the final fit keeps the loss smooth.
FLOOR = 10 * NOISE_FLOOR


class Blocks(NamedTuple):
    """A stack of b blocks of n rows each, on the engine's backend. No row is in two of them.

    The kernel's term is independent between blocks, but the parts have the same weights in all.
    """

    rows: Observed  # with the noise that a noise variance of 1 would give them
    features: Array = None  # (b, n, m)  the parts', if there are any
    groups: Mapping[str, Array] = {}  # for each part, which variance each feature has: (m, g)
    site_noise: Array = None  # (b, n)  stands in for the rows' noise if they are not normal
    n_landmarks: int = 0  # so many first features are the kernel's own, and are taken out of it
    rank: float | None = None  # that of the sites, which stands in for the number of targets
    member_of: Array = None  # (b, n)  each row's group, if groups have their own effects
    effects: Array = None  # (b, n, v)  the features of those, each times its deviation

    def in_float32(self) -> "Blocks":
        """Give blocks whose score takes half the time, and fails where rounding would matter."""
        xp, (z, Y, noise) = backend_of(self.rows.z).xp, self.rows
        z = xp.astype(xp.clip(z - z[:, :1], -1e10, 1e10), xp.float32)
        features = None if self.features is None else like(self.features, z)
        groups = {name: like(each, z) for name, each in self.groups.items()}
        return self._replace(rows=Observed(z, Y, noise), features=features, groups=groups)

    def with_landmarks(self, basis: Basis) -> "Blocks":
        """Let the blocks share a kernel's features as well, and keep only its residual apart."""
        z = self.rows.z
        phi = basis(z.reshape(-1, z.shape[2])).reshape(*z.shape[:2], -1)
        if self.features is not None:
            phi = backend_of(z).xp.concat([phi, self.features], axis=2)
        return self._replace(features=phi, n_landmarks=basis.size)

    def noises(self, noise: float) -> Array:
        """Give each row's noise variance, where that of a normal row of weight 1 is `noise`."""
        return noise * self.rows.noise if self.site_noise is None else self.site_noise

    def within_groups(self, which: slice, other: Array) -> tuple[Array, Array]:
        """Give which pairs of some blocks' rows share a group, and the features of its effect."""
        group = self.member_of[which]
        return like(group[:, :, None] == group[:, None], other), like(self.effects[which], other)

    def with_effects(self, K: Array, which: slice) -> Array:
        """Give some blocks' matrices with the groups' term, if there is one."""
        if self.effects is None:
            return K
        same, psi = self.within_groups(which, K)
        return K + same * (psi @ psi.mT)

    def factors(self, kernel: Kernel, noise: float, which: slice) -> Array:
        """Give the Cholesky factors of some blocks' kernel matrices, with their noise."""
        K = self.with_effects(kernel(self.rows.z[which]), which)
        return noisy_factor(K, self.noises(noise)[which], diagonal(K))

    def stacks(self, engine: Engine) -> list[slice]:
        """Cut the stack into as many blocks at a time as suit the backend."""
        b, n = self.rows.noise.shape
        # The size ignores threads and memory, since in float32 it changes the result's sixth digit.
        size = max(1, min(b // _STACKS, _ENTRIES // n**2)) * engine.backend.batch_factor
        return [slice(start, start + size) for start in range(0, b, size)]


def noisy_factor(K: Array, noise: Array, sizes: Array) -> Array:
    """Give the Cholesky factors of K plus the rows' noise, NaN where there is none. K stays."""
    added = noise + FLOOR * sizes
    lower = backend_of(K).cholesky(add_to_diagonal(K, added))
    add_to_diagonal(K, -added)
    return lower


def like(values: Array, other: Array) -> Array:
    """Give values in the precision of another array."""
    if values.dtype == other.dtype:
        return values
    return backend_of(other).xp.astype(values, other.dtype)
