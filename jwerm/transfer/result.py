"""What a run gives back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.evaluation.schemes import Records, tabulate
from jwerm.transfer import verdict
from jwerm.transfer.exchange import Parcel
from jwerm.transfer.meta import Served
from jwerm.transfer.models import Model
from jwerm.transfer.pool import Pool
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import Stream

MOST_COMPARED = 200
METRICS = "r2", "squared_correlation", "rmse"


class Outcome(NamedTuple):
    forecast: Reals
    alone: Reals | None
    served: Served


class Affinity(NamedTuple):
    """Of M shared models: their places in ``Transfer.models``, an (M, M) matrix and M labels."""

    models: Integers
    matrix: Reals
    clusters: Integers


class Transfer:
    """Forecasts with transfer, beside those without. Each list has an array for each stream.

    Attributes:
        names: The streams' keys, or their places.
        predictions: The forecast of each row, in the input's order. NaN where there is none.
        alone: jwerm's default backtest of the stream by itself. None under the paper's preset.
        detector_alone, last_value: The forecasts of the stream's own model, and its last target.
        scored: The rows that have a target and all those forecasts.
        steps: Each row's place on the shared clock, which counts distinct times from 0.
        served: The place in ``models`` of the model with the most weight at each row. It is -1
            where there is none, or where the default leans on its other forecasts.
        by_stream: One row a stream: the metrics of each forecast, and what transfer cost.
        summary: One row a forecast: the metrics' means over the streams.
        models: One row for each model that was trained: its ``stream``, the ``first`` and ``last``
            row of its window, and the row after which it was ``sent``, or -1.
        settings: The arguments, with the preset's filled in.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        settings: Settings,
        outcomes: Sequence[Outcome],
        models: Sequence[Sequence[Model]],
        parcels: Sequence[Parcel],
        kept: Sequence[Model],
        calculations: Integers,
    ) -> None:
        self.names, self.settings = [stream.name for stream in streams], settings
        self._kept = kept[-MOST_COMPARED:]
        forecasts = {
            "": [outcome.forecast for outcome in outcomes],
            "alone_": [outcome.alone for outcome in outcomes if outcome.alone is not None],
            "detector_": [outcome.served.local for outcome in outcomes],
            "last_value_": [stream.last_value for stream in streams],
        }
        forecasts = {
            prefix: [_filled(*pair, settings.warm_up) for pair in zip(streams, each, strict=True)]
            for prefix, each in forecasts.items()
            if each
        }
        scored = [
            is_complete(np.column_stack([stream.y, *each]))
            for stream, *each in zip(streams, *forecasts.values(), strict=True)
        ]

        ticks = np.unique(np.concatenate([stream.time for stream in streams]))

        def as_given(arrays: Any) -> Any:
            return arrays and list(map(Stream.as_given, streams, arrays))

        self.predictions: list[Reals] = as_given(forecasts[""])
        self.alone: list[Reals] | None = as_given(forecasts.get("alone_"))
        self.detector_alone: list[Reals] = as_given(forecasts["detector_"])
        self.last_value: list[Reals] = as_given(forecasts["last_value_"])
        self.scored: list[Flags] = as_given(scored)
        self.steps: list[Integers] = as_given([ticks.searchsorted(s.time) for s in streams])
        self.served: list[Integers] = as_given([outcome.served.leader for outcome in outcomes])

        columns = {"stream": np.array(self.names), "rows": np.array([s.sum() for s in scored])}
        for prefix, each in forecasts.items():
            found = [
                metrics(f[at], s.y[at]) for f, s, at in zip(each, streams, scored, strict=True)
            ]
            columns |= {
                prefix + name: v for name, v in zip(METRICS, np.array(found).T, strict=True)
            }
        used = [outcome.served.used[outcome.served.used > 0] for outcome in outcomes]
        senders = np.array([parcel.model.origin for parcel in parcels], np.int64)
        columns |= {
            "models_used": np.array([u.sum() / max(len(u), 1) for u in used]),
            "most_models_used": np.array([u.max(initial=0) for u in used]),
            "models_sent": np.bincount(senders, minlength=len(streams)),
            "calculations": calculations + [outcome.served.calculations for outcome in outcomes],
        }
        self.by_stream: Records = tabulate(columns)
        self.summary: Records = _summary(self.by_stream)
        self.models: Records = _models([m for own in models for m in own], parcels)

    def affinity(self) -> Affinity:
        """Among the default's final pool, or the last 200 models that the paper's method sent."""
        pool = Pool(self.settings)
        pool.become(self._kept)
        numbers = np.array([model.number for model in pool.models], np.int64)
        return Affinity(numbers, pool.affinities(), pool.clusters())

    def plot(self) -> Any:
        """A matplotlib figure of the affinities by cluster, and of which model served when."""
        from jwerm.transfer.plots import overview

        return overview(self)

    def __repr__(self) -> str:
        return verdict.describe(self.by_stream, self.summary, self.settings)


def _filled(stream: Stream, forecast: Reals, warm_up: float | None) -> Reals:
    if warm_up is None:
        return forecast
    return np.where(np.isnan(forecast) & is_complete(stream.X), warm_up, forecast)


def metrics(forecast: Reals, y: Reals) -> tuple[float, float, float]:
    """R² and the correlation are NaN for a constant target; a constant forecast has none."""
    if not len(y):
        return np.nan, np.nan, np.nan
    error = np.square(forecast - y).mean()
    if not np.ptp(y):
        return np.nan, np.nan, error**0.5
    correlation = np.corrcoef(forecast, y)[0, 1] if np.ptp(forecast) else 0
    return 1 - error / y.var(), correlation**2, error**0.5


def _summary(by_stream: Records) -> Records:
    kinds = {"transfer": "", "default alone": "alone_", "detector alone": "detector_"}
    kinds["last value"] = "last_value_"
    kinds = {k: prefix for k, prefix in kinds.items() if hasattr(by_stream, f"{prefix}r2")}
    columns = {"forecast": np.array(list(kinds))}
    for name in METRICS:
        table = np.ma.masked_invalid([by_stream[prefix + name] for prefix in kinds.values()])
        columns[name] = table.mean(axis=1).filled(np.nan)
    return tabulate(columns)


def _models(models: Sequence[Model], parcels: Sequence[Parcel]) -> Records:
    sent = {parcel.model for parcel in parcels}

    def row(model: Model, known: int | None) -> int:
        return -1 if known is None else int(model.stream.place[model.stream.taught[known - 1]])

    return tabulate(
        {
            "stream": np.array([model.stream.name for model in models]),
            "first": np.array([row(model, model.local.start + 1) for model in models]),
            "last": np.array([row(model, model.local.end) for model in models]),
            "sent": np.array([row(m, m.local.sent if m in sent else None) for m in models]),
        }
    )
