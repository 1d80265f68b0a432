"""What a report says of the data's origin, which a result does not know."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Context:
    """What a report says of where the data came from. All of it is optional, and is plain text.

    Attributes:
        source: The name of the file that the data came from.
        intro: A sentence or two to stand under the title.
        columns: Each column's name, and how it was used.
        left_out: Each unused column's name, and a reason that reads after "which".
        notes: Sentences on how the data were read.
        command: The shell line that repeats the run.
        settings: Further names and values, such as the file's checksum.
    """

    source: str = ""
    intro: str = ""
    columns: Sequence[tuple[str, str]] = ()
    left_out: Sequence[tuple[str, str]] = ()
    notes: Sequence[str] = ()
    command: str = ""
    settings: Sequence[tuple[str, str]] = ()
