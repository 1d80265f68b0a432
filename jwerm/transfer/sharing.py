"""The step that takes all the streams from one time to a later one.

A step never changes the state that it is given. A state is a tree of arrays, so it can be saved.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jwerm.backends.engine import Engine
from jwerm.common import ragged
from jwerm.common.progress import report
from jwerm.data.rows import Schema
from jwerm.errors import InputError
from jwerm.online.timeline import BEFORE_ALL
from jwerm.transfer import exchange, meta
from jwerm.transfer.base_models import FitFunction, learner
from jwerm.transfer.default import Adaptive, AdaptiveForecasts, AdaptiveState
from jwerm.transfer.detectors import detect
from jwerm.transfer.exchange import ReceivedModels, ReceivedRecord, SentModel, SharedRecord
from jwerm.transfer.history import DetectorRecord, ModelHistory
from jwerm.transfer.meta import MetaForecasts
from jwerm.transfer.mixing import COMBINATIONS, Mixing, MixingState
from jwerm.transfer.models import Models, StreamModel, number_of
from jwerm.transfer.pool import ModelPool, PoolRecord
from jwerm.transfer.screening import Screening
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import NEVER, Delay, SortedStream, StreamError


class StreamState(NamedTuple):
    """What one stream has learnt, and its forecasts so far. Each preset uses only some fields.

    Attributes:
        forecast: The final forecasts.
        sender: The pool of the sender's filter.
        received: The models that the paper's method has received.
    """

    forecast: Float[np.ndarray, " rows"]
    meta: MetaForecasts
    mixing: MixingState | None
    adaptive: AdaptiveForecasts = AdaptiveForecasts()
    detector: DetectorRecord = DetectorRecord()
    sender: PoolRecord = PoolRecord()
    received: ReceivedRecord = ReceivedRecord()


class SharingState(NamedTuple):
    """All that has been learnt from the rows up to a time.

    Attributes:
        time: That time.
        streams: One state for each stream, in the order of `in_order_of_joining`.
        sent: The stamp and the number of each model that was sent, in order.
        shared: The default's pool of models.
        adaptive: The default's models that learn at every row.
        screening: The outliers and the codes. The paper's method only names them.
    """

    time: Int[np.ndarray, " 1"]
    streams: list[StreamState]
    sent: Int[np.ndarray, "sent 2"]
    shared: SharedRecord
    adaptive: AdaptiveState | None
    screening: Screening


def in_order_of_joining(streams: Sequence[SortedStream]) -> list[SortedStream]:
    """Sort streams by first time and name, so that the order in which they came settles nothing."""
    return sorted(streams, key=lambda s: (s.time[0] if len(s.time) else NEVER, len(s.name), s.name))


class Sharing:
    """The detectors, the exchange of models, the meta-learners and the default's mix.

    The methods take the streams in their order of joining, each with all its rows so far.
    """

    def __init__(self, settings: Settings, schema: Schema, delay: Delay, engine: Engine) -> None:
        self.settings, self.delay, self.engine = settings, delay, engine
        self._schema = schema
        self._learn = learner(settings.model, settings.seed)
        self._adaptive = None if settings.as_published else Adaptive(schema, delay, engine)
        self._mixing = Mixing(engine)

    def init(self, streams: int) -> SharingState:
        """Give the state of so many streams before any rows."""
        return SharingState(
            time=np.array([BEFORE_ALL]),
            streams=[self._new_stream()] * streams,
            sent=np.empty((0, 2), np.int64),
            shared=SharedRecord(),
            adaptive=self._adaptive.init(streams) if self._adaptive else None,
            screening=Screening.init(self._schema.width, streams),
        )

    def restored(self, state: SharingState) -> SharingState:
        """Fill the caches of a state that was read from a file."""
        if self._adaptive and state.adaptive:
            return state._replace(adaptive=self._adaptive.restored(state.adaptive))
        return state

    def step(self, state: SharingState, streams: Sequence[SortedStream], time: int) -> SharingState:
        """Forecast the rows after the state's time, up to this one, at which there must be some."""
        streams = [stream.until(time) for stream in streams]
        screening = state.screening.step(streams, self._schema)
        if not self.settings.as_published:
            state = self._without_first_outliers(state, streams, screening)
        state = self._learnt(state, streams, self.screened(screening, streams, time), time)
        return state._replace(screening=screening)

    def screened(
        self, screening: Screening, streams: Sequence[SortedStream], time: int
    ) -> Sequence[SortedStream]:
        """Give the streams as they are learnt from at a time."""
        return streams if self.settings.as_published else screening.applied(streams, time)

    def _without_first_outliers(
        self, state: SharingState, streams: Sequence[SortedStream], screening: Screening
    ) -> SharingState:
        """Go on to each time at which rows that were learnt from prove to be outliers.

        There, all that has followed them is learnt again without them. The forecasts that were
        issued meanwhile stand, for they could not know better.
        """
        found = screening.outliers
        late = found.where(~found.is_real & (found.found > np.maximum(found.time, state.time)))
        is_spoilt = (late.time <= state.time).any()
        clean = self.init(len(streams)) if is_spoilt else state
        for time in np.unique(late.found).tolist():
            before, after = (screening.applied(streams, own) for own in (time - 1, time))
            issued = self._learnt(state, streams, before, time - 1).streams
            clean = self._learnt(clean, streams, after, late.time[late.found >= time].min() - 1)
            state = self._learnt(clean, streams, after, time - 1)
            each = [
                own._replace(forecast=old.forecast, meta=own.meta._replace(local=old.meta.local))
                for own, old in zip(state.streams, issued, strict=False)
            ]
            state = state._replace(streams=each)
        return state

    def _learnt(
        self,
        state: SharingState,
        given: Sequence[SortedStream],
        screened: Sequence[SortedStream],
        until: int,
    ) -> SharingState:
        """Take everything but the screen through the rows up to a time, if there are any."""
        given, streams = ([own.until(until) for own in each] for each in (given, screened))
        time = max((int(own.time[-1]) for own in streams if len(own.y)), default=BEFORE_ALL)
        if time <= state.time:
            return state
        each = state.streams + [self._new_stream()] * (len(streams) - len(state.streams))
        histories, models = self.detected(each, streams, time)
        earlier = sent_in(state, models)
        each, sent = self._send(each, histories, models, earlier, state.time)
        numbers = np.array([(stamp, model.number) for stamp, model in sent], np.int64)
        all_sent = np.vstack([state.sent, numbers.reshape(-1, 2)])
        state = state._replace(time=np.array([time]), streams=each, sent=all_sent)
        if self.settings.as_published:
            return self._as_published(state, streams, histories, models, earlier + sent)
        return self._by_default(state, given, streams, histories, models, sent)

    def detected(
        self, each: Sequence[StreamState], streams: Sequence[SortedStream], time: int
    ) -> tuple[list[ModelHistory], Models]:
        """Take each stream's detector through the rows that are known at a time."""
        [horizon] = self.delay.horizons(np.array([time]))
        histories, models = [], []
        for origin, (own, stream) in enumerate(zip(each, streams, strict=True)):
            report(origin / len(streams) / 2)
            history = local_history(stream, self._learn, self.settings, horizon, own.detector)
            histories.append(history)
            models.append(
                [
                    StreamModel(number_of(origin, index), origin, stream, local, self.settings)
                    for index, local in enumerate(history.models)
                ]
            )
        return histories, Models(models)

    def _new_stream(self) -> StreamState:
        if self.settings.as_published:
            return StreamState(np.empty(0), MetaForecasts.blank(0, 1), None)
        return StreamState(np.empty(0), MetaForecasts.blank(0, COMBINATIONS), self._mixing.init())

    def _send(
        self,
        each: Sequence[StreamState],
        histories: Sequence[ModelHistory],
        models: Models,
        earlier: Sequence[SentModel],
        since: Int[np.ndarray, " 1"],
    ) -> tuple[list[StreamState], list[SentModel]]:
        """List the models that are newly sent, in order of time."""
        horizon = BEFORE_ALL if since == BEFORE_ALL else self.delay.horizons(since).item()
        after, sent, were_sent = [], [], {model for _, model in earlier}
        for own, history, candidates in zip(each, histories, models.by_stream, strict=True):
            pool = ModelPool(self.settings).restored(own.sender, models)
            sent += exchange.send(candidates, horizon, were_sent, pool, self.settings)
            after.append(own._replace(detector=history.record, sender=pool.record()))
        return after, sorted(sent, key=lambda model: model.stamp)

    def _as_published(
        self,
        state: SharingState,
        streams: Sequence[SortedStream],
        histories: Sequence[ModelHistory],
        models: Models,
        sent: Sequence[SentModel],
    ) -> SharingState:
        each = list(state.streams)
        for at, (own, stream) in enumerate(zip(each, streams, strict=True)):
            report((1 + at / len(streams)) / 2)
            if len(stream.y) == len(own.forecast):
                continue
            received = ReceivedModels(own.received, models, sent, at, self.settings)
            found = meta.paper_forecasts(
                stream, histories[at], models.by_stream[at], received, self.settings, own.meta
            )
            forecast = found.combined[:, 0]
            each[at] = own._replace(forecast=forecast, meta=found, received=received.record())
        return state._replace(streams=each)

    def _by_default(
        self,
        state: SharingState,
        given: Sequence[SortedStream],
        streams: Sequence[SortedStream],
        histories: Sequence[ModelHistory],
        models: Models,
        sent: Sequence[SentModel],
    ) -> SharingState:
        assert self._adaptive is not None
        assert state.adaptive is not None
        each, settings = list(state.streams), self.settings
        done = [len(own.forecast) for own in each]
        shared = exchange.SharedModels(state.shared, models, sent, settings)
        learnt, new = self._adaptive.step(state.adaptive, given, streams, done)
        for at, (own, stream) in enumerate(zip(each, streams, strict=True)):
            report((1 + at / len(streams)) / 2)
            if len(stream.y) == done[at]:
                continue
            assert own.mixing is not None
            adaptive = ragged.concatenate(own.adaptive, new[at])
            own_models, columns = models.by_stream[at], adaptive.columns
            found = meta.default_forecasts(
                stream, histories[at], own_models, shared, settings, columns, own.meta
            )
            combined = found.combined[done[at] :]
            mixing, forecast = self._mixing.step(own.mixing, stream, new[at], combined)
            forecast = np.append(own.forecast, forecast)
            each[at] = own._replace(forecast=forecast, meta=found, mixing=mixing, adaptive=adaptive)
        return state._replace(streams=each, shared=shared.record, adaptive=learnt)


def sent_in(state: SharingState, models: Models) -> list[SentModel]:
    """List the models that a state says were sent."""
    return list(map(SentModel, state.sent[:, 0].tolist(), models.numbered(state.sent[:, 1])))


def local_history(
    stream: SortedStream,
    learn: FitFunction,
    settings: Settings,
    horizon: int = NEVER - 1,
    earlier: DetectorRecord | None = None,
) -> ModelHistory:
    """Run the detector on one stream. It sees no other, so transfer never changes what it does."""
    known = stream.learnable[stream.stamps[stream.learnable] <= horizon]
    try:
        return detect(
            stream.X[known],
            stream.y[known],
            settings.detector,
            learn,
            window=settings.window,
            threshold=settings.drift_threshold,
            tolerance=settings.tolerance,
            delta=settings.delta,
            scale_free=not settings.as_published,
            original=settings.as_published,
            earlier=earlier,
        )
    except InputError as error:
        raise StreamError(stream.name, str(error)) from error
