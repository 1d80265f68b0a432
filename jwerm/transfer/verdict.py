"""A run's result, in words and a short table."""

import textwrap

import numpy as np

from jwerm.common.arrays import Integers
from jwerm.common.text import aligned, counted, listing, number
from jwerm.evaluation.schemes import Records
from jwerm.transfer.settings import Settings

_DETECTORS = {"adwin": "ADWIN", "repro": "RePro", "awpro": "AWPro"}


def describe(by_stream: Records, summary: Records, settings: Settings, set_aside: Integers) -> str:
    """Say what transfer gained and what it cost, above a table of the mean metrics."""
    sentences = _gain(by_stream, settings)
    with_transfer, *_, last_value = summary.r2
    if last_value > with_transfer:
        sentences.append("Repeating the last value would have given a higher mean R².")
    if unscored := np.sum(by_stream.rows == 0):
        sentences.append(f"Too short to be scored: {unscored:,} of the streams.")
    if set_aside.any():
        sentences.append(
            f"Set aside but scored, for a value far outside the past: "
            f"{counted(int(set_aside.sum()), 'row')} of "
            f"{listing(by_stream.stream[set_aside > 0].tolist())}."
        )
    method = "The paper's method" if settings.as_published else "The default"
    delay = "" if settings.delay == Settings.delay else f", delay {settings.delay}"
    sent = by_stream.models_sent.sum()
    used = by_stream.models_used[by_stream.models_used > 0]
    sentences.append(
        f"{method} ({_DETECTORS[settings.detector]}, {settings.selection}, window "
        f"{settings.window:,}{delay}) sent {counted(sent, 'model')}. The meta-learner used "
        f"{used.sum() / max(len(used), 1):.1f} on average and {by_stream.most_models_used.max():,} "
        f"at most, and choosing them took {by_stream.calculations.sum():,} metric calculations."
    )
    rows = ([str(name), *map(number, metrics)] for name, *metrics in summary.tolist())
    table = aligned([["mean over streams", "R²", "correlation²", "RMSE"], *rows])
    return f"{textwrap.fill(' '.join(sentences), 88, break_on_hyphens=False)}\n\n{table}"


def _gain(by_stream: Records, settings: Settings) -> list[str]:
    own = by_stream.rmse
    if settings.as_published:
        rival, other = "the detector", by_stream.detector_rmse
    else:
        rival, other = "jwerm's default", by_stream.alone_rmse
    if not (judged := (own > 0) & (other > 0)).any():
        return []
    ratio = np.exp(2 * np.log(own[judged] / other[judged]).mean())
    change = f"{abs(ratio - 1):.1%} {'less' if ratio <= 1 else 'more'} squared error than"
    if ratio > 10:
        change = f"{ratio:.3g} times the squared error of"
    if len(own) == 1:
        return [f"With no other stream to learn from, the forecasts had {change} {rival} alone."]
    gain = (
        f"The forecasts had {change} {rival} alone, as a geometric mean over the streams; "
        f"{np.sum(own < other):,} of {np.sum(~np.isnan(own)):,} did better."
    )
    caveat = "Not all of that need come from the others: to see, run a stream by itself."
    return [gain, caveat] if ratio < 1 else [gain]
