"""The abrupt changes of a backtest, under the times and names that its user knows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.common.blas import one_blas_thread
from jwerm.data import spill
from jwerm.data.rows import Data
from jwerm.evaluation.changes.links import link_of
from jwerm.evaluation.changes.sample import Sample
from jwerm.evaluation.changes.search import Change, search
from jwerm.evaluation.lookup import RowLabels
from jwerm.evaluation.schemes import Records, tabulate
from jwerm.losses import Loss
from jwerm.models.estimator.worker import PROCESS_SETTINGS

DATES = "time", "earliest", "latest"


class Changes(NamedTuple):
    """The public ``table``, and what the verdict, the report and the command need beside it.

    Attributes:
        rows: The input's rows at the `DATES` of each change.
        column: Each one's coefficient, of which the first is the intercept.
        series: Each one's series, or None if there is one model.
        statistic: Each one's likelihood ratio statistic against drift.
        clearest: The time of the change with the greatest, in words.
        searched: How many models were searched.
    """

    table: Records
    rows: Int[np.ndarray, "changes 3"]
    column: Int[np.ndarray, " changes"]
    series: Int[np.ndarray, " changes"] | None
    statistic: Float[np.ndarray, " changes"]
    clearest: str
    searched: int


def find_changes(sample: Sample, loss: Loss, data: Data, labels: RowLabels) -> Changes:
    """Search each model of the sample. The changes are in order of series, and then of time."""
    found: list[Change] = []
    models, places = [], []
    # On matrices this small, the threads of BLAS only wait for each other.
    with PROCESS_SETTINGS, one_blas_thread():
        for model, rows, history in sample.histories(link_of(loss)):
            for change in search(history, sample.models):
                found.append(change)
                models.append(model)
                places.append(rows[[change.row, change.earliest, change.latest]])

    rows = np.array(places, np.int64).reshape(-1, len(DATES))
    column = np.array([change.column for change in found], np.int64)
    statistic = np.array([change.statistic for change in found])
    times = np.array(spill.take(labels.times(), rows.ravel())).reshape(rows.shape)
    columns = dict(zip(DATES, times.T, strict=True)) | {
        "feature": np.array(["intercept", *data.schema.labels])[column],
        "before": np.array([change.before for change in found]),
        "after": np.array([change.after for change in found]),
    }
    series = None if sample.is_one_model else np.array(models, np.int64)
    if series is not None:
        columns = {"series": np.asarray(data.series_labels)[series]} | columns
    clearest = ""
    if found:
        (clearest,) = labels.names(rows[[statistic.argmax()], 0], with_series=series is not None)
    return Changes(tabulate(columns), rows, column, series, statistic, clearest, sample.models)
