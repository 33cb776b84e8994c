"""A series' held-out rows: the horizon after each of several origins, forecast from before it."""

from dataclasses import replace

import numpy as np

from phimap.compute.engine import Engine
from phimap.gp.posteriors.base import Moments
from phimap.gp.posteriors.windows import WindowPosterior
from phimap.gp.questions.future import latest_horizons
from phimap.gp.rows import Rows

_ORIGINS, _CONTEXT = 8, 400  # Fewer rows than a real forecast's show its errors nearly as well.


def forecasts(
    posterior: WindowPosterior, rows: Rows, engine: Engine
) -> tuple[Rows, Moments] | None:
    """Give some of the posterior's rows, and their forecasts under its settings."""
    z, alone = posterior.rows.z, replace(engine, n_threads=1, verbose=False)
    spans = latest_horizons(z[:, posterior.column], posterior.horizon, _ORIGINS)

    def forecast(span: slice) -> Moments:
        return posterior.before(span.start, _CONTEXT).moments(z[span], alone)

    if not (each := list(engine.map(forecast, spans))):
        return None
    held = rows[posterior.order[spans[0].start :]]
    return held, Moments(*map(np.concatenate, zip(*each, strict=True)))
