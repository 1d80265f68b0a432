"""What a detector did on one stream. Every time here is a count of known rows."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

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


@dataclass
class ModelHistory:
    """A stream's models, and which served when. Row t is predicted from the last switch <= t.

    Attributes:
        models: The models in order of fitting. A stream shorter than a window has none.
        switches: When the model in force changed, ascending; the first fit is the first.
        in_force: The index of the model that serves from each switch on.
        since: The first of the rows on which each switch was decided. They end at the switch.
    """

    models: list[LocalModel]
    switches: Int[np.ndarray, " switches"]
    in_force: Int[np.ndarray, " switches"]
    since: Int[np.ndarray, " switches"]
