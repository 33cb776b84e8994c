"""The likelihoods by name."""

from phimap.compute.arguments import check_choice
from phimap.gp.likelihoods.base import Likelihood, RegressorLikelihood
from phimap.gp.likelihoods.bernoulli import Bernoulli
from phimap.gp.likelihoods.counts import Counts
from phimap.gp.likelihoods.lognormal import Lognormal
from phimap.gp.likelihoods.normal import Normal
from phimap.gp.likelihoods.power import Power
from phimap.gp.likelihoods.root import SquareRoot
from phimap.gp.likelihoods.softmax import Softmax

OF_REGRESSORS: dict[str, RegressorLikelihood] = {
    each.name: each for each in (Normal(), Power(), Lognormal(), SquareRoot(), Counts())
}
"""What a regressor's ``likelihood`` may name."""

LIKELIHOODS: dict[str, Likelihood] = {
    each.name: each for each in (*OF_REGRESSORS.values(), Bernoulli(), Softmax())
}


def checked_name(name: str, has_exposure: bool) -> str:
    """Check a regressor's ``likelihood``. With an exposure, "auto" is the one that takes it."""
    check_choice("likelihood", name, [*OF_REGRESSORS, "auto"])
    suited = [each.name for each in OF_REGRESSORS.values() if each.takes_exposure]
    if has_exposure and name not in (*suited, "auto"):
        raise ValueError(
            f"An exposure is for {' or '.join(suited)}, and has no meaning with the likelihood "
            f"{name!r}. Leave one of them out, or divide the target by the exposure."
        )
    return suited[0] if has_exposure and name == "auto" else name


def named(name: str) -> Likelihood:
    """Give the likelihood whose limits the targets must keep: for "auto", the normal."""
    return LIKELIHOODS["normal" if name == "auto" else name]
