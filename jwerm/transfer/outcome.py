"""Reads a `Transfer` from a state."""

from collections.abc import Sequence

import numpy as np

from jwerm.common.arrays import Reals, is_complete
from jwerm.transfer.result import StreamForecasts, Transfer
from jwerm.transfer.sharing import Sharing, SharingState, in_order_of_joining, sent_in
from jwerm.transfer.streams import SortedStream


def outcome(sharing: Sharing, state: SharingState, streams: Sequence[SortedStream]) -> Transfer:
    """Score the state that has had all these rows. The result has the streams in their order."""
    settings, ordered = sharing.settings, in_order_of_joining(streams)
    time = state.time.item()
    screened = sharing.screened(state.screening, ordered, time)
    _, models = sharing.detected(state.streams, screened, time)
    sent = sent_in(state, models)
    origins = {stream.name: origin for origin, stream in enumerate(ordered)}
    order = [origins[stream.name] for stream in streams]
    calculations = np.concatenate(
        [own.sender.calculations + own.received.pool.calculations for own in state.streams]
    )
    if settings.as_published:
        kept = [model for _, model in sent]
    else:
        kept = models.numbered(state.shared.pool.numbers)
        calculations += state.shared.calculations
    forecasts = [
        StreamForecasts(
            own.forecast,
            None if settings.as_published else own.adaptive.alone,
            own.meta._replace(local=_local(own.meta.local, given, learnt, settings.window)),
            set_aside=np.isin(np.arange(len(given.y)), learnt.set_aside) & ~np.isnan(given.y),
        )
        for own, given, learnt in zip(state.streams, ordered, screened, strict=True)
    ]
    forecasts = [forecasts[origin] for origin in order]
    by_stream = [models.by_stream[origin] for origin in order]
    return Transfer(streams, settings, forecasts, by_stream, sent, kept, calculations[order])


def _local(forecasts: Reals, given: SortedStream, screened: SortedStream, window: int) -> Reals:
    """Let the last value stand in for a first model that the screen has put off.

    Otherwise the screen would take rows out of the scores, and often the hardest ones.
    """
    is_put_off = (screened.known < window) & (given.known >= window) & is_complete(given.X)
    return np.where(is_put_off, screened.last_value, forecasts)
