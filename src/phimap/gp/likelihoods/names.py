"""The likelihoods by name."""

from collections.abc import Callable
from typing import Any

from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.lognormal import Lognormal
from phimap.gp.likelihoods.normal import Normal

QUANTITIES: dict[str, Callable[[], Any]] = {kind.name: kind for kind in (Normal, Lognormal, Counts)}
"""What a regressor's ``likelihood`` may name. "auto" tries them in this order."""

LIKELIHOODS = QUANTITIES | {Bernoulli.name: Bernoulli}
