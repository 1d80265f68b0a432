"""``combine``: mix forecasts that were made elsewhere, and say what that gained."""

from dataclasses import replace

from jwerm import backends
from jwerm.common.arguments import Column, Features, Length, Target
from jwerm.data.columns import Columns
from jwerm.data.design.choosing import Names
from jwerm.data.design.forecasts import called_forecasts, read_forecasts
from jwerm.data.design.reading import Given
from jwerm.data.missing import Codes, Missing
from jwerm.data.rows import Data
from jwerm.errors import InputError
from jwerm.evaluation.rivals import score
from jwerm.evaluation.survey import survey
from jwerm.online.combining.mixing import Mixed, mix
from jwerm.online.timeline import Timeline
from jwerm.report.combination import verdict


class Combination:
    """The result of :func:`combine`. Printing it gives the verdict.

    Attributes:
        forecast: The combined forecast, shape (n,). It is NaN in a row that has no input.
        shares: The inputs' shares in it, shape (n, K). They are never negative, they sum to one,
            and a value that is missing or wild has none. They are NaN where the forecast is.
        names: The names of the K inputs. Those of an array are ``x0``, ``x1`` and so on.
        wild: Which values were left out as wild, shape (n, K).
        wild_target: Which targets were too far from every input to be scored, shape (n,).
        left_out: The columns of a frame that are not inputs, each with the reason.
        forecast_loss: The combination's mean squared error.
        mean_loss: That of the mean of each row's inputs, as they were given.
        gain: The share of that which the combination saved.
        by_input: For each name, the scored ``rows`` in which that input has a value, its ``loss``
            and the ``forecast_loss`` on them, and the ``gain`` over it.
    """

    def __init__(
        self, mixed: Mixed, data: Data, timeline: Timeline, left_out: dict[str, str]
    ) -> None:
        rivals = score(data, timeline, mixed)
        self.forecast, self.shares, self.wild, self.wild_target = mixed
        self.names, self.left_out = data.schema.labels, left_out
        _, self.mean_loss, self.forecast_loss, self.gain = rivals.mean
        self.by_input = rivals.inputs
        self._findings = rivals, mixed, data.without_values(), timeline, left_out

    def verdict(self, first_row: int = 0) -> str:
        """Give the verdict, in which rows with no times are counted from ``first_row``."""
        return verdict(*self._findings, first_row)

    def __repr__(self) -> str:
        return self.verdict()


def combine(
    forecasts: Features,
    y: Target,
    delay: Length = 1,
    *,
    inputs: Names = None,
    time: Column = None,
    series: Column = None,
    memory: str | None = None,
    sample_weight: Column = None,
    score_weight: Column = None,
    missing: Codes = None,
    engine: str = "auto",
) -> Combination:
    """Combine several forecasts of one target into one, with no look-ahead.

    The shares start even. They then follow those that would lately have had the least squared
    error. A value that is missing, or that lies far from the others in its row, gets no share.

    Args:
        forecasts: The inputs, shape (n, K): an array, a data frame or a dict of columns. NaN marks
            a row for which an input has no forecast.
        y: The target, shape (n,), with NaN where it is not known. It may also be the name of a
            column of ``forecasts``. Counters and identifiers are then left out, as text always is.
        delay: The shares of row t are learnt from the targets of rows up to ``t - delay``. Given
            ``time``, it counts distinct times or is a duration such as ``"2d"``.
        inputs: The columns of ``forecasts`` to combine, whatever they look like.
        time: Each row's date, timestamp or number, or the name of that column. Without it, the
            oldest row must come first.
        series: Each row's label in a panel, or the name of that column.
        memory: In a panel, learn shares for each ``"series"``, as by default, or ``"shared"`` ones.
        sample_weight: Each row's weight in learning and in scoring, or the name of that column.
        score_weight: Takes the place of ``sample_weight``, as it does in a backtest's mix.
        missing: A number that stands for a missing value, such as ``-999``, or a list of them.
        engine: ``"auto"``, ``"native"`` or ``"xla"``.

    Raises:
        InputError: If an argument cannot be used, or no row can be scored.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> y = rng.normal(size=2000)
        >>> result = combine(y[:, None] + rng.normal(size=(2000, 2)) * [1, 2], y)
        >>> result.shares[-1].round(1)
        array([0.8, 0.2])
    """
    timeline = Timeline.checked(delay, 1, pooled=False, memory=memory)
    with called_forecasts():
        given = Given(forecasts, y, time, series, sample_weight, score_weight)
        built = read_forecasts(given, inputs, Missing.checked(missing), timeline.counts_time)
        timeline = timeline.on(built.data.schema)
        data = timeline.arrange(built.data)
        _require_runnable(data, timeline)
        mixed = mix(data, timeline, backends.choose(engine))
    return Combination(mixed, data, timeline, built.design.left_out)


def _require_runnable(data: Data, timeline: Timeline) -> None:
    if timeline.counts_time and not data.schema.per_second:
        raise InputError(
            f"delay is {timeline.delay}, a duration, but the rows have no dates; give time as "
            "dates or timestamps, or count in rows."
        )
    # An input may be missing in any row, so only the target is checked as a backtest's is.
    schema = replace(data.schema, width=0, names=None)
    target = replace(data, features=Columns("X", (), len(data)), schema=schema)
    target.require_rows(1, 1, "a combination")
    survey(target, timeline)
