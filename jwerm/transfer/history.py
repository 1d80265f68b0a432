"""What a detector did on one stream. Every time here is a count of known rows."""

from dataclasses import dataclass

from jwerm.common.arrays import Integers
from jwerm.transfer.base_models import Frozen


@dataclass
class LocalModel:
    """A model of a stream's own.

    Attributes:
        start, end: It was trained on rows ``start`` to ``end - 1``, so it exists from ``end`` on.
        sent: When it first completed two windows of consecutive predictions, if it ever did.
        stable: When its total use reached two windows, if it ever did.
    """

    model: Frozen
    start: int
    end: int
    sent: int | None = None
    stable: int | None = None


@dataclass
class History:
    """A stream's models, and which served when. Row t is predicted from the last switch <= t.

    Attributes:
        models: In the order of their fits. Empty if the stream is shorter than a window.
        switches: When the model in force changed, ascending; the first fit is the first.
        in_force: The index of the model that serves from each switch on.
        since: The first of the rows on which each switch was decided. They end at the switch.
    """

    models: list[LocalModel]
    switches: Integers
    in_force: Integers
    since: Integers
