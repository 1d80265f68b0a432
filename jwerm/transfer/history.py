"""What a detector did on one stream. Every time here is a count of known rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from jwerm.transfer.base_models import FittedModel


@dataclass
class LocalModel:
    """A model of a stream's own.

    Attributes:
        model: The fit.
        start: The first row that it was trained on.
        end: The row after the last that it was trained on. It exists from then on.
        sent: When it first completed two windows of consecutive predictions, if it ever did.
        stable: When its total use reached two windows, if it ever did.
    """

    model: FittedModel
    start: int
    end: int
    sent: int | None = None
    stable: int | None = None


class DetectorRecord(NamedTuple):
    """All that a detector needs to go on, as arrays. In them, -1 stands for none.

    Attributes:
        models: Each model's ``start``, ``end``, ``sent`` and ``stable``, and its rows of use.
        fits: The fitted models. A file leaves them out, and they are fitted again from their rows.
        switches: The time, the model and the first row of evidence of each switch.
        recent: The models that are searched for reuse, the latest last.
        successions: A stable model, one that followed it, and how often it did.
        marks: The rows seen, the row from which errors are watched, the cut and the time of an
            alarm that waits for more rows, the last stable model, and that at the latest switch.
    """

    models: Int[np.ndarray, "models 5"] = np.empty((0, 5), np.int64)
    fits: Shaped[np.ndarray, " models"] = np.empty(0, object)
    switches: Int[np.ndarray, "switches 3"] = np.empty((0, 3), np.int64)
    recent: Int[np.ndarray, " recent"] = np.empty(0, np.int64)
    successions: Int[np.ndarray, "pairs 3"] = np.empty((0, 3), np.int64)
    marks: Int[np.ndarray, " 6"] = np.array([0, 0, -1, -1, -1, -1])


@dataclass
class ModelHistory:
    """A stream's models, and which served when. Row t is predicted from the last switch <= t.

    Attributes:
        models: The models in order of fitting. A stream shorter than a window has none.
        switches: When the model in force changed, ascending; the first fit is the first.
        in_force: The index of the model that serves from each switch on.
        since: The first of the rows on which each switch was decided. They end at the switch.
        record: What the detector goes on from when more rows are known.
    """

    models: list[LocalModel]
    switches: Int[np.ndarray, " switches"]
    in_force: Int[np.ndarray, " switches"]
    since: Int[np.ndarray, " switches"]
    record: DetectorRecord
