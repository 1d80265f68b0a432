"""Refuses work that would not fit in memory."""

from jwerm.errors import InputError


def require_room(needed: float, what: str, remedy: str) -> None:
    """Refuse work that needs more bytes than are free now."""
    if needed < 1 << 28:
        return
    import psutil

    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            f"{remedy}."
        )
