"""The model that ``phimap fit`` makes: a GP that finds all that it needs by the columns' names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.metaestimators import available_if

from phimap.data.atomic import File
from phimap.gp.reporting import examples_of
from phimap.tables.encoder import encoding_of, named_as
from phimap.tables.given import beside, is_file
from phimap.tables.names import distinct
from phimap.tables.options import Notation, ReadOptions
from phimap.tables.roles import Roles
from phimap.tables.wording import naming_arguments
from phimap.workflows.supervised.asking import Wanted, answers, read, read_and_warn
from phimap.workflows.supervised.grids import is_raster
from phimap.workflows.supervised.predicting import Job
from phimap.workflows.supervised.summary import Fitted, summary_of


def _of_the_gp(*takes: str) -> Callable[[Callable[..., Any]], Any]:
    """Make a method the GP's own, with these keywords read from the table's columns."""

    def decorate(method: Callable[..., Any]) -> Any:
        @wraps(method)
        @naming_arguments()
        def ask(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
            rows, about = read(self, X, Notation())
            about = {name: each for name, each in about.items() if name in takes}
            found = getattr(self.gp, method.__name__)(rows, *arguments, **about | keywords)
            is_framed = isinstance(found, pd.DataFrame) and isinstance(X, pd.DataFrame)
            return found.set_axis(X.index) if is_framed else found

        return available_if(lambda self: hasattr(self.gp, method.__name__))(ask)

    return decorate


_ALL = "groups", "exposure", "y_error"


class TableModel(Fitted, BaseEstimator):
    """A GP on a table's own columns, which are matched by name.

    `predict_table` gives all that it knows of each row. Otherwise it is a `GPRegressor` or a
    `GPClassifier` with the same parameters, whose groups, exposures and errors are columns of X.
    So scikit-learn's tools can clone it and fit it again.

    Attributes
    ----------
    target : str
    encoder : TableEncoder
    rbm : McRBM or None
        With ``--learn-features``, it adds its codes to the encoded columns.
    gp : GPRegressor or GPClassifier
    exposure : str or None
        The column to which counts are proportional. Rows to predict need it too.
    groups : tuple of str
        The columns that name a row's group. A row to predict that lacks them is a new group's.
    error : str or None
        The column of known standard errors. A row to predict that lacks it has none.
    """

    _learns_features = False  # whether an unfitted copy is to get an mcRBM

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        rows = f", from {self._summary.n_rows:,} rows" if self._summary else ""
        return f"<{type(self.gp).__name__} of {self.target!r}{rows}>"

    def __sklearn_tags__(self) -> Tags:
        return self.gp.__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return self._summary is not None

    def __sklearn_clone__(self) -> "TableModel":
        copied = replace(self, gp=clone(self.gp), _summary=None)
        copied._learns_features = self._learns_features or self.rbm is not None
        return copied

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the GP's parameters."""
        return self.gp.get_params(deep)

    def set_params(self, **parameters: Any) -> Self:
        """Set the GP's parameters."""
        self.gp.set_params(**parameters)
        return self

    @property
    def rbm(self) -> Any:
        """The mcRBM of ``--learn-features``, or None."""
        return examples_of(self.gp).columns.rbm if self._summary else None

    @property
    def classes_(self) -> np.ndarray:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return self.gp.classes_

    @property
    def scores_(self) -> pd.DataFrame:
        """What ``phimap fit`` prints: a row for each measure. It is empty for too few rows."""
        summary, columns = summary_of(self), {}
        held = summary.held_out
        found = {"": None if held is None else held.scores, ", latest rows": summary.latest}
        found[", known groups"] = summary.known
        for suffix, scores in found.items():
            if scores is not None:
                for k, who in enumerate(["model", scores.baseline]):
                    columns[who + suffix] = {name: v[k] for name, v in scores.measures.items()}
        return pd.DataFrame(columns)

    @naming_arguments()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit again, to other rows with the same columns. They keep their parts and their kinds."""
        from phimap.workflows.supervised import fitting
        from phimap.workflows.supervised.table import TrainingTable

        encoder, names = self.encoder, list(encoding_of(self.encoder).summary)
        frame, time = named_as(encoder, X, names), getattr(self.gp, "time", None)
        check_consistent_length(frame, y, sample_weight)
        own: dict[str, Any] = {"exposure": self.exposure, "error": self.error, "event": self.event}
        weight = self.weight if self.weight in frame else None
        used = [*names, *self.groups, *own.values(), weight]
        frame = frame[[name for name in frame if name in used]].assign(**{self.target: np.ravel(y)})
        if sample_weight is not None:
            weight = distinct([*frame, "weight"])[-1]
            frame = frame.assign(**{weight: np.asarray(sample_weight)})
        kinds = tuple(encoder.categorical), tuple(encoder.numeric)
        roles = Roles(self.target, weight, None, time, None, (), *kinds, groups=self.groups, **own)
        task = "classification" if is_classifier(self) else "regression"
        notation, likelihood = encoding_of(encoder).notation, getattr(self.gp, "likelihood", "auto")
        table = TrainingTable.of(
            lambda: [frame], roles, notation, task, likelihood, self.gp.coordinates
        )
        learns = self._learns_features or self.rbm is not None
        options = fitting.FitOptions(self.gp.get_params(deep=False), learns)
        fitted = fitting.fit(table, options, "a table")
        if is_classifier(self):  # The labels stay of the type in which they came.
            first = np.unique(table.sample.y, return_index=True)[1]
            fitted.gp.classes_ = np.ravel(y)[frame[self.target].notna()][first]
        self.encoder, self.gp, self._summary = fitted.encoder, fitted.gp, fitted._summary
        return self

    @naming_arguments()
    def predict_table(
        self,
        rows: Any = None,
        level: float = 0.95,
        explain: bool = False,
        *,
        quantile: float | Sequence[float] = (),
        above: float | Sequence[float] = (),
        threshold: float | None = None,
        ahead: int | None = None,
        grid: float | None = None,
        output: File | None = None,
        crs: str | None = None,
        total: bool = False,
        mean: bool = False,
        by: str | Sequence[str] | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Give each row with its prediction, its error bars or probabilities, and its novelty.

        This is the command ``phimap predict``. It warns of rows outside the training range.

        Parameters
        ----------
        rows : path, data frame, dict or list of dicts
            A dict holds one row, or whole columns. A text file's cells come back as text.
        level : float, default=0.95
            The probability that a target lies between low and high.
        explain : bool, default=False
            Add `explain`'s columns, as ``TARGET_from_base`` and ``TARGET_from_COLUMN``.
        quantile, above : float or list of float, optional
            Add ``TARGET_quantile_Q``; and ``TARGET_above_VALUE``, the chance of passing it.
        threshold : float, optional
            Predict the rarer of two classes from this probability on.
        ahead : int, optional
            In place of `rows`: continue each series by so many steps of its own calendar.
        grid : float, optional
            In place of `rows`: a grid with this step, over the training places.
        output : path, optional
            Also write rows that lie on a grid as a GeoTIFF, with a band for each result.
        crs : str, optional
            Its coordinate system, such as "EPSG:28992". Degrees are EPSG:4326.
        total : bool, default=False
            Give one row a series, for the sum of its targets: ``rows``, and the four columns below.
        mean : bool, default=False
            Do so for their average.
        by : str or list of str, optional
            Give one such row for all rows that share these columns, across series too. An empty
            list gives one for the whole table.
        **reading
            As for `fit_table`. What the rows leave open is read as in training.

        Returns
        -------
        DataFrame
            The rows' own columns, ``TARGET_predicted``, then ``TARGET_std``, ``TARGET_low`` and
            ``TARGET_high``, or ``TARGET_probability_CLASS`` for each class, and ``novelty``.
        """
        job = Job(rows, ahead, grid, total, mean, by, output, crs)
        if output is not None and not is_raster(output):
            raise ValueError("output is for a GeoTIFF, such as map.tif. Save a table with pandas.")
        wanted = Wanted(
            level, explain, np.ravel(quantile).tolist(), np.ravel(above).tolist(), threshold
        )
        wanted.check(self.gp)
        options = replace(ReadOptions.of(**reading), expected=encoding_of(self.encoder).names)

        def answer(chunk: pd.DataFrame) -> dict[str, np.ndarray]:
            return answers(
                self.gp, *read_and_warn(self, chunk, options.notation), wanted, self.target
            )

        if output is None:
            parts = list(job.tables(self, answer, wanted, options))
        else:
            job.write(self, each := [(c, answer(c)) for c in job.chunks(self, options)], options)
            parts = [beside(*pair) for pair in each]
        whole = pd.concat(parts) if len(parts) > 1 else parts[0]
        return whole.reset_index(drop=True) if is_file(rows) else whole

    @naming_arguments()
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give a regression's R², or a classifier's accuracy."""
        rows, about = read(self, X, Notation())
        about.pop("y_error", None)
        return self.gp.score(rows, y, sample_weight, **about)

    @_of_the_gp(*_ALL)
    def predict(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        """Give the predicted targets or classes."""

    @_of_the_gp(*_ALL)
    def predict_interval(self, X: Any, level: float = 0.95) -> Any:
        """Give intervals that hold a new measurement with a chosen probability."""

    @_of_the_gp(*_ALL)
    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """Give the values below which a new measurement falls with some probabilities."""

    @_of_the_gp(*_ALL)
    def predict_cdf(self, X: Any, y: Any) -> Any:
        """Give the chance that a new measurement is at most y."""

    @_of_the_gp(*_ALL)
    def log_density(self, X: Any, y: Any, **keywords: Any) -> Any:
        """Give the log density of new targets."""

    @_of_the_gp(*_ALL)
    def sample_y(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        """Draw whole functions from the posterior."""

    @_of_the_gp("groups")
    def predict_proba(self, X: Any) -> Any:
        """Give each class's probability."""

    @_of_the_gp("groups")
    def novelty(self, X: Any) -> Any:
        """Give 0 for a row among the training rows, and 1 far from all of them."""

    @_of_the_gp("groups", "exposure")
    def explain(self, X: Any) -> Any:
        """Say how much each column moves each row's prediction from that of the training rows."""
