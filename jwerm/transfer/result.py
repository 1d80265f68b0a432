"""What a run gives back."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jwerm.common.arrays import is_complete
from jwerm.evaluation.schemes import Records, tabulate
from jwerm.transfer import verdict
from jwerm.transfer.exchange import SentModel
from jwerm.transfer.meta import MetaForecasts
from jwerm.transfer.models import StreamModel, numbers_of
from jwerm.transfer.pool import ModelPool
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Forecast: TypeAlias = Float[np.ndarray, " rows"]

MOST_COMPARED = 200
METRICS = "r2", "squared_correlation", "rmse"
_PREFIXES = {
    "transfer": "",
    "default alone": "alone_",
    "detector alone": "detector_",
    "last value": "last_value_",
}
"""Each forecast's name in ``Transfer.summary``, and the prefix of its columns in ``by_stream``."""


class StreamForecasts(NamedTuple):
    """One stream's forecasts, in order of time.

    Attributes:
        forecast: The final forecast, with transfer.
        alone: The default backtest of the stream by itself, or None under the paper's preset.
        meta: What the frozen models gave.
        set_aside: The rows that the screen set aside.
    """

    forecast: _Forecast
    alone: _Forecast | None
    meta: MetaForecasts
    set_aside: Bool[np.ndarray, " rows"]


class Affinity(NamedTuple):
    """How alike the shared models are.

    Attributes:
        models: Their places in ``Transfer.models``.
        matrix: The affinity of each pair.
        clusters: Each one's cluster.
    """

    models: Int[np.ndarray, " models"]
    matrix: Float[np.ndarray, "models models"]
    clusters: Int[np.ndarray, " models"]


class Transfer:
    """Forecasts with transfer, beside those without. Each list has an array for each stream.

    Attributes:
        names: The streams' keys, or their places.
        predictions: The forecast of each row, in the input's order. It is NaN where there is none.
        alone: jwerm's default backtest of the stream by itself, or None under the paper's preset.
        detector_alone: The forecasts of the stream's own model.
        last_value: The stream's last target that was known at each row.
        scored: Which rows have a target and all those forecasts.
        set_aside: Which rows the screen set aside, for an outlier or an undeclared code. They are
            still scored. The paper's method sets none aside.
        steps: Each row's place on the shared clock, which counts distinct times from 0.
        served: The place in ``models`` of the model with the most weight at each row. It is -1
            where there is none, or where the default leans on its other forecasts.
        by_stream: A table with a row for each stream: the metrics of each forecast, and what
            transfer cost.
        summary: A table with a row for each forecast: the metrics' means over the streams.
        models: A table with a row for each model that was trained: its ``stream``, the ``first``
            and ``last`` row of its window, and the row after which it was ``sent``, or -1.
        settings: The arguments, with the preset's filled in.
    """

    def __init__(
        self,
        streams: Sequence[SortedStream],
        settings: Settings,
        outcomes: Sequence[StreamForecasts],
        models: Sequence[Sequence[StreamModel]],
        sent: Sequence[SentModel],
        kept: Sequence[StreamModel],
        calculations: Int[np.ndarray, " streams"],
    ) -> None:
        self.names = [stream.name for stream in streams]
        self.settings = settings
        self._kept = kept[-MOST_COMPARED:]
        forecasts = _forecasts_by_name(streams, outcomes, settings.warm_up)
        scored = [
            is_complete(np.column_stack([stream.y, *own]))
            for stream, *own in zip(streams, *forecasts.values(), strict=True)
        ]
        ticks = np.unique(np.concatenate([stream.time for stream in streams]))

        def as_given(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            return list(map(SortedStream.as_given, streams, arrays))

        self.predictions: list[_Forecast] = as_given(forecasts["transfer"])
        self.alone: list[_Forecast] | None = None
        if "default alone" in forecasts:
            self.alone = as_given(forecasts["default alone"])
        self.detector_alone: list[_Forecast] = as_given(forecasts["detector alone"])
        self.last_value: list[_Forecast] = as_given(forecasts["last value"])
        self.scored: list[Bool[np.ndarray, " rows"]] = as_given(scored)
        set_aside = [outcome.set_aside for outcome in outcomes]
        self.set_aside: list[Bool[np.ndarray, " rows"]] = as_given(set_aside)
        steps = [ticks.searchsorted(stream.time) for stream in streams]
        self.steps: list[Int[np.ndarray, " rows"]] = as_given(steps)
        every_model = [model for own in models for model in own]
        self._numbers = numbers_of(every_model)
        leaders = [self._places(outcome.meta.leader) for outcome in outcomes]
        self.served: list[Int[np.ndarray, " rows"]] = as_given(leaders)

        columns = _metric_columns(streams, forecasts, scored)
        senders = Counter(each.model.stream.name for each in sent)
        sent_by = np.array([senders[name] for name in self.names])
        columns |= _cost_columns([outcome.meta for outcome in outcomes], sent_by, calculations)
        self.by_stream: Records = tabulate(columns)
        self.summary: Records = _summary(self.by_stream, list(forecasts))
        self.models: Records = _model_table(every_model, sent)

    def affinity(self) -> Affinity:
        """Compare the default's final pool, or the last 200 models that the paper's method sent."""
        pool = ModelPool(self.settings)
        pool.replace_with(self._kept)
        return Affinity(self._places(numbers_of(pool.models)), pool.affinities(), pool.clusters())

    def _places(self, numbers: Int[np.ndarray, " models"]) -> Int[np.ndarray, " models"]:
        """Find models in ``models`` by their numbers. The -1 that stands for none is kept."""
        known = np.append(-1, self._numbers)
        order = known.argsort()
        return order[known.searchsorted(numbers, sorter=order)] - 1

    def plot(self) -> "Figure":
        """Draw the affinities by cluster, and which model served when, as a matplotlib figure."""
        from jwerm.transfer.plots import overview

        return overview(self)

    def __repr__(self) -> str:
        set_aside = np.array([rows.sum() for rows in self.set_aside])
        return verdict.describe(self.by_stream, self.summary, self.settings, set_aside)


def metrics(forecast: _Forecast, y: Float[np.ndarray, " rows"]) -> tuple[float, float, float]:
    """Give the R², the squared correlation and the RMSE.

    The first two are NaN for a constant target. A constant forecast has a correlation of 0.
    """
    if not len(y):
        return np.nan, np.nan, np.nan
    error = np.square(forecast - y).mean()
    if not np.ptp(y):
        return np.nan, np.nan, error**0.5
    correlation = np.corrcoef(forecast, y)[0, 1] if np.ptp(forecast) else 0
    return 1 - error / y.var(), correlation**2, error**0.5


def _forecasts_by_name(
    streams: Sequence[SortedStream], outcomes: Sequence[StreamForecasts], warm_up: float | None
) -> dict[str, list[_Forecast]]:
    """Gather the forecasts that the run has, with ``warm_up`` in the rows that lack one."""
    forecasts = {
        "transfer": [outcome.forecast for outcome in outcomes],
        "default alone": [outcome.alone for outcome in outcomes if outcome.alone is not None],
        "detector alone": [outcome.meta.local for outcome in outcomes],
        "last value": [stream.last_value for stream in streams],
    }

    def filled(stream: SortedStream, forecast: _Forecast) -> _Forecast:
        if warm_up is None:
            return forecast
        return np.where(np.isnan(forecast) & is_complete(stream.X), warm_up, forecast)

    return {name: list(map(filled, streams, each)) for name, each in forecasts.items() if each}


def _metric_columns(
    streams: Sequence[SortedStream],
    forecasts: dict[str, list[_Forecast]],
    scored: Sequence[Bool[np.ndarray, " rows"]],
) -> dict[str, np.ndarray]:
    columns = {
        "stream": np.array([stream.name for stream in streams]),
        "rows": np.array([rows.sum() for rows in scored]),
    }
    for name, each in forecasts.items():
        by_stream = [
            metrics(forecast[rows], stream.y[rows])
            for forecast, stream, rows in zip(each, streams, scored, strict=True)
        ]
        for metric, values in zip(METRICS, np.array(by_stream).T, strict=True):
            columns[_PREFIXES[name] + metric] = values
    return columns


def _cost_columns(
    metas: Sequence[MetaForecasts],
    sent: Int[np.ndarray, " streams"],
    calculations: Int[np.ndarray, " streams"],
) -> dict[str, np.ndarray]:
    used = [meta.used[meta.used > 0] for meta in metas]
    return {
        "models_used": np.array([counts.sum() / max(len(counts), 1) for counts in used]),
        "most_models_used": np.array([counts.max(initial=0) for counts in used]),
        "models_sent": sent,
        "calculations": calculations + np.array([meta.calculations.sum() for meta in metas]),
    }


def _summary(by_stream: Records, names: list[str]) -> Records:
    columns = {"forecast": np.array(names)}
    for metric in METRICS:
        table = np.ma.masked_invalid([by_stream[_PREFIXES[name] + metric] for name in names])
        columns[metric] = table.mean(axis=1).filled(np.nan)
    return tabulate(columns)


def _model_table(models: Sequence[StreamModel], sent: Sequence[SentModel]) -> Records:
    were_sent = {each.model for each in sent}

    def sent_after(model: StreamModel) -> int:
        if model not in were_sent or model.local.sent is None:
            return -1
        return model.stream.input_row_of(model.local.sent)

    return tabulate(
        {
            "stream": np.array([model.stream.name for model in models]),
            "first": np.array([m.stream.input_row_of(m.local.start + 1) for m in models]),
            "last": np.array([m.stream.input_row_of(m.local.end) for m in models]),
            "sent": np.array([sent_after(model) for model in models]),
        }
    )
