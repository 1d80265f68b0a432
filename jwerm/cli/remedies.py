"""The library's remedies, in the words of the command line."""

from collections.abc import Generator
from contextlib import contextmanager

from jwerm.errors import InputError
from jwerm.features.refusals import RefusalError, Remedy

WORDS = {
    Remedy.DECLARE: (
        "give --missing {} if that marks missing values, or --missing none if it is real"
    ),
}


@contextmanager
def reworded() -> Generator[None]:
    """Within this block, a refusal names only options that the command has."""
    try:
        yield
    except RefusalError as error:
        raise InputError(f"{error.fault}; {WORDS[error.remedy].format(error.value)}.") from None
