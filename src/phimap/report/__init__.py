"""Reports: one self-contained HTML page on a model."""

from typing import Any

from phimap.mcrbm.estimator import McRBM
from phimap.report import gp, mcrbm
from phimap.report.drawing import house_style
from phimap.report.page import Page
from phimap.workflows.recordings.model import RecordingModel
from phimap.workflows.supervised.model import TableModel


def page_for(model: Any) -> Page:
    """Give the report on a model."""
    with house_style():
        if isinstance(model, TableModel):
            return gp.of_table(model)
        if isinstance(model, RecordingModel):
            return mcrbm.of_recording(model)
        if isinstance(model, McRBM) and hasattr(model, "parameters_"):
            return mcrbm.of_estimator(model)
    raise ValueError(
        f"A {type(model).__name__} keeps no held-out rows to report on. Make the model with phimap "
        "fit or phimap fit-rbm."
    )
