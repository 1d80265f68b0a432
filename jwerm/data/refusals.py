"""A refusal that is the fault of some series alone, so that the others of a panel may go on."""

from collections.abc import Mapping

from jwerm.data.rows import Schema
from jwerm.errors import InputError


class SeriesError(InputError):
    """Rows of some series cannot be taken.

    Attributes:
        messages: The message for each of those series, by its name. It is empty if the rows are
            not those of a panel.
    """

    messages: dict[str, str]

    @classmethod
    def of(cls, schema: Schema, messages: Mapping[int, str]) -> "SeriesError":
        """Make one from messages by the series' codes. The first is the error's own."""
        error = cls(next(iter(messages.values())))
        names = () if schema.many_targets else schema.series
        error.messages = {names[code]: text for code, text in messages.items()} if names else {}
        return error
