"""The best candidate so far, and the test that a challenger must pass to replace it."""

from dataclasses import dataclass, field

import numpy as np

from phimap.gp.tuning.candidates import Candidate
from phimap.gp.tuning.judge import DOUBT, Judge, Losses
from phimap.gp.tuning.samples import Sample, Trial


@dataclass
class Contest:
    """The sample's likelihood moves each candidate's parameters, and the judge picks the winner."""

    sample: Sample
    judge: Judge
    best: Trial
    _losses: Losses | None = field(default=None, init=False)

    @property
    def candidate(self) -> Candidate:
        """The best so far."""
        return self.best.candidate

    @property
    def losses(self) -> Losses:
        """The best's."""
        self._losses = self._losses or self.judge.losses(self.candidate)
        return self._losses

    def margin(self, losses: Losses, price: float) -> float:
        """Give by how many standard errors some losses beat the best's, after a price in nats."""
        return self.judge.margin(self.losses, losses, price)

    def challenge(
        self,
        candidate: Candidate,
        n_fitted: float = 0,
        bar: float = DOUBT,
        steps: int | None = None,
    ) -> float:
        """Tune a challenger that fits so many more values, and take it if its margin passes a bar.

        Gives the margin. Below a bar of 0, the challenger has the benefit of the doubt.
        """
        price = self.judge.optimism(n_fitted)
        # A challenger that cannot reach the best's likelihood will not win, so stop tuning it
        # early.
        target = self.best.score.loss - price / 2 if bar > 0 else np.inf
        trial = self.sample.improve(candidate, steps, target)
        if not trial.score.loss < target:
            return -np.inf
        if (margin := self.margin(losses := self.judge.losses(trial.candidate), price)) > bar:
            self.best, self._losses = trial, losses
        return margin

    def accept(self, trial: Trial) -> None:
        """Make a trial the best without a test."""
        self.best, self._losses = trial, None
