"""One stream's models: which is in force, how long each has served, and which to bring back."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import Reals
from jwerm.transfer.base_models import FitFunction, Refitted
from jwerm.transfer.history import DetectorRecord, LocalModel, ModelHistory

RECALLED = 100
"""Only so many of the most recently used models are searched, which keeps the time linear."""
_WORST = 1e100
"""An error that is not finite counts as this, whose square can still be summed."""


class Alarm(NamedTuple):
    """A change that was found.

    Attributes:
        cut: How many values came before the change.
        raised: How many were known when it was found.
    """

    cut: int
    raised: int


class _Switch(NamedTuple):
    """At ``time``, a model was put in force on the evidence of the rows from ``since``."""

    time: int
    model: int
    since: int


class DetectorState:
    """The state that the three detectors share. Times are counts of known rows.

    Attributes:
        seen: How many of the rows had been known before. All that they called for has been done.
        watched_from: The row from which the current model's errors are watched.
        alarm: A change to which the answer waits for more rows.
    """

    def __init__(
        self,
        X: Float[np.ndarray, "rows features"],
        y: Float[np.ndarray, " rows"],
        learn: FitFunction,
        window: int,
        threshold: float,
        earlier: DetectorRecord,
    ) -> None:
        self.X = X
        self.y = y
        self.window = window
        self.threshold = threshold
        self._learn = learn
        self.seen, self.watched_from, cut, raised, *stable = earlier.marks.tolist()
        self.alarm = None if cut < 0 else Alarm(cut, raised)
        # The predecessor was the last stable model at the latest switch.
        self._last_stable, self._predecessor = stable
        self._counted_to = self.seen
        self._models: list[LocalModel] = []
        for index, (start, end, *reached) in enumerate(earlier.models[:, :4].tolist()):
            is_fitted = index < len(earlier.fits)
            fit = earlier.fits[index] if is_fitted else Refitted(learn, X[start:end], y[start:end])
            sent, since = (None if count < 0 else count for count in reached)
            self._models.append(LocalModel(fit, start, end, sent, since))
        self._use: list[int] = earlier.models[:, 4].tolist()
        self._switches = list(map(_Switch._make, earlier.switches.tolist()))
        self._recent = dict.fromkeys(earlier.recent.tolist())
        self._successors: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for first, second, count in earlier.successions.tolist():
            self._successors[first][second] = count

    def is_new(self, time: int) -> bool:
        """Tell whether a time has come since the detector last ran."""
        return self.seen < time <= len(self.y)

    @property
    def current(self) -> LocalModel:
        """The model in force."""
        return self._models[self._switches[-1].model]

    @property
    def spread(self) -> float:
        """The standard deviation of the current model's targets; exactly 0 if they are equal."""
        targets = self.y[self.current.start : self.current.end]
        return float((targets - targets[0]).std())

    def errors(self, start: int, rows: int) -> tuple[Reals, Reals]:
        """Give the current model's absolute errors on so many rows, and their targets.

        The last row is repeated past the end, since rounding can depend on the shape of a batch.
        """
        at = np.arange(start, start + rows)
        X = self.X.take(at, axis=0, mode="clip")
        y = self.y.take(at, mode="clip")
        return np.fmin(np.abs(self.current.model.predict(X) - y), _WORST), y

    def fit(self, start: int, end: int) -> None:
        """Switch at ``end`` to a new model of the rows from ``start``."""
        model = self._learn(self.X[start:end], self.y[start:end])
        self._models.append(LocalModel(model, start, end))
        self._use.append(0)
        self._switch(len(self._models) - 1, start, end)

    def reuse(self, start: int, end: int, *, stable: bool) -> bool:
        """Switch to a past model whose R² on the rows reaches the threshold, if there is one.

        The usual successors of the last stable model come first, then the best of all that are
        ``stable``, or else have served for one window.
        """
        self._count_use(end)
        counts = self._successors[self._last_stable]
        total = counts.total()
        usual = [index for index, count in counts.items() if 2 * count >= total]
        others = (i for i in self._recent if not stable or self._models[i].stable is not None)
        for candidates in (usual, others):
            if (best := self._best(candidates, start, end)) is not None:
                if best != self._switches[-1].model:
                    self._switch(best, start, end)
                return True
        return False

    def choose(self, end: int) -> None:
        """Choose as RePro does on the latest window: a past model if one will do, or a new one."""
        if not self.reuse(end - self.window, end, stable=False):
            self.fit(end - self.window, end)

    def history(self) -> ModelHistory:
        """Close the record at the stream's last row."""
        self._count_use(len(self.y))
        models = [
            (model.start, model.end, model.sent or -1, model.stable or -1, use)
            for model, use in zip(self._models, self._use, strict=True)
        ]
        successions = [
            (first, *each) for first, counts in self._successors.items() for each in counts.items()
        ]
        watch = len(self.y), self.watched_from, *(self.alarm or (-1, -1))
        record = DetectorRecord(
            models=np.array(models, np.int64).reshape(-1, 5),
            fits=np.fromiter((model.model for model in self._models), object),
            switches=np.array(self._switches, np.int64).reshape(-1, 3),
            recent=np.fromiter(self._recent, np.int64),
            successions=np.array(successions, np.int64).reshape(-1, 3),
            marks=np.array([*watch, self._last_stable, self._predecessor]),
        )
        switches, in_force, since = record.switches.T
        return ModelHistory(self._models, switches, in_force, since, record)

    def _best(self, candidates: Iterable[int], start: int, end: int) -> int | None:
        if not (indices := sorted(candidates)):
            return None
        X, y = self.X[start:end], self.y[start:end]
        models = [self._models[index].model for index in indices]
        affine = [model.coefficients for model in models if model.coefficients is not None]
        if len(affine) == len(models):
            stacked = np.array(affine)
            predictions = stacked[:, :1] + stacked[:, 1:] @ X.T
        else:
            predictions = np.array([model.predict(X) for model in models])
        squares = np.square(np.fmin(np.abs(predictions - y), _WORST)).sum(axis=1)
        allowed = (1 - self.threshold) * len(y) * (y - y[0]).var()
        return indices[squares.argmin()] if squares.min() <= allowed else None

    def _switch(self, index: int, since: int, now: int) -> None:
        self._count_use(now)
        self._switches.append(_Switch(now, index, since))
        self._predecessor = self._last_stable

    def _count_use(self, now: int) -> None:
        """Count the current model's use up to now, and note when it became stable or was sent."""
        before = self._counted_to
        self._counted_to = now
        if not self._switches:
            return
        began, index, _ = self._switches[-1]
        local = self.current
        two_windows = 2 * self.window
        self._use[index] += now - before
        if self._use[index] >= self.window:
            self._recent.pop(index, None)
            self._recent[index] = None
            if len(self._recent) > RECALLED:
                del self._recent[next(iter(self._recent))]
        if self._use[index] >= two_windows:
            if local.stable is None:
                local.stable = now - (self._use[index] - two_windows)
            self._last_stable = index
        if before < began + two_windows <= now:
            if local.sent is None:
                local.sent = began + two_windows
            if self._predecessor >= 0:
                self._successors[self._predecessor][index] += 1
