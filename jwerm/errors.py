"""What bad input raises, and what a doubtful fit warns with."""


class InputError(ValueError):
    """Input that jwerm cannot use. The message gives the place, the cause and the remedy."""


class TooFewRowsError(InputError):
    """The history is too short for what was asked."""


class FitWarning(UserWarning):
    """Some fit did not converge, has no minimum or could not be made."""
