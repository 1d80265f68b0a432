"""One set of streams under one detector: each of the paper's rules, the controls, the default."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from experiments.transfer.cases import Case
from jwerm import backends, transfer
from jwerm.transfer.base_models import learner
from jwerm.transfer.outcome import outcome
from jwerm.transfer.result import metrics
from jwerm.transfer.settings import SELECTIONS, Settings
from jwerm.transfer.sharing import Sharing, local_history
from jwerm.transfer.streams import Delay, read_streams

ALONE, DEFAULT, DEFAULT_ALONE, LAST = "detector alone", "default", "default alone", "last value"
SINGLY = "default, each stream by itself"
CONCEPTUAL = "cs-thresh", "cs-clust"


class Cell(NamedTuple):
    """Means over the streams, except for the counts of models sent and of calculations."""

    part: str
    case: str
    streams: int
    detector: str
    rule: str
    r2: float
    squared_correlation: float
    rmse: float
    models_used: float = 0
    most_models_used: int = 0
    models_sent: int = 0
    calculations: int = 0
    r2_in_range: float = 0  # With forecasts clipped to the range of the stream's targets.


def of_paper(case: Case, detector: str) -> list[Cell]:
    """Transfer never changes what a detector does, so all the rules share one run of it."""
    streams, schema = read_streams(case.streams, None)
    settings = case.settings | {"detector": detector}
    paper = Settings.of("paper", **settings)
    end = max(stream.time[-1] for stream in streams)
    learn = learner(paper.model)
    records = [local_history(stream, learn, paper, end - 1).record for stream in streams]
    place = case.part, case.name, len(streams), detector

    def cell(rule: str, *results: transfer.Transfer) -> Cell:
        return Cell(*place, rule, *np.mean([_numbers(case, r) for r in results], axis=0).tolist())

    def under(**options: object) -> transfer.Transfer:
        rule = Settings.of("paper", **settings, **options)
        sharing = Sharing(rule, schema, Delay(), backends.choose("auto"))
        state = sharing.init(len(streams))
        each = [own._replace(detector=r) for own, r in zip(state.streams, records, strict=True)]
        return outcome(sharing, sharing.step(state._replace(streams=each), streams, end), streams)

    results = {rule: under(selection=rule) for rule in SELECTIONS}
    cells = [Cell(*place, ALONE, *results["none"].summary[1].tolist()[1:])]
    cells += [cell(rule, result) for rule, result in results.items()]
    for rule in CONCEPTUAL:
        draws = (under(selection=rule, distance="random", seed=k) for k in range(case.draws))
        cells.append(cell(f"{rule}, random", *draws))
    return cells


def of_default(case: Case, detector: str) -> list[Cell]:
    """The default, and the forecasts that it is compared with."""
    paper, cells = Settings.of("paper", **case.settings), []
    place = case.part, case.name, len(case.streams), detector
    default = {"detector": detector, "window": paper.window, "progress": False}
    together = transfer.run(case.streams, **default)
    singly = [transfer.run([stream], **default).predictions[0] for stream in case.streams]
    forecasts = {
        DEFAULT: together.predictions,
        SINGLY: singly,
        DEFAULT_ALONE: together.alone,
        LAST: together.last_value,
    }
    for rule, each in forecasts.items():
        costs = _numbers(case, together)[3:-1] if rule == DEFAULT else []
        cells.append(Cell(*place, rule, *_on_equal_terms(case, each, together, paper), *costs))
    return cells


def _on_equal_terms(
    case: Case, forecasts: Iterable[np.ndarray], run: transfer.Transfer, paper: Settings
) -> list[float]:
    """On the rows of the paper's method: after its warm-up, or with its constant there."""
    found = []
    for (_, y), forecast, scored in zip(case.streams, forecasts, run.scored, strict=True):
        rows = scored | (paper.warm_up is not None)
        found.append(metrics(np.where(scored, forecast, paper.warm_up or 0)[rows], y[rows]))
    return np.mean(found, axis=0).tolist()


def _numbers(case: Case, result: transfer.Transfer) -> list[float]:
    found, in_range = result.by_stream, []
    for (_, y), forecast, rows in zip(case.streams, result.predictions, result.scored, strict=True):
        errors = forecast[rows].clip(y.min(), y.max()) - y[rows]
        in_range.append(1 - np.mean(errors**2) / y[rows].var())
    return [
        *result.summary[0].tolist()[1:],
        found.models_used.mean(),
        int(found.most_models_used.max()),
        int(found.models_sent.sum()),
        int(found.calculations.sum()),
        np.mean(in_range),
    ]
