"""The one exception that bad input raises."""


class InputError(ValueError):
    """Input that jwerm cannot use. The message gives the place, the cause and the remedy."""


class FitWarning(UserWarning):
    """Some fit did not converge, has no minimum or could not be made."""
