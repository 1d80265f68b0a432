"""Refusals whose remedy is spelt one way in Python and another on the command line."""

from enum import Enum

from jwerm.errors import InputError


class Remedy(Enum):
    """What a user can do, in Python's words. The braces take a refusal's ``value``."""

    DECLARE = 'give missing=[{}] if that marks missing values, or missing="none" if it is real'


class RefusalError(InputError):
    """Bad input, with its fault and its remedy kept apart so that a command can reword that."""

    def __init__(self, fault: str, remedy: Remedy, value: str = "") -> None:
        super().__init__(fault, remedy, value)
        self.fault, self.remedy, self.value = fault, remedy, value

    def __str__(self) -> str:
        return f"{self.fault}; {self.remedy.value.format(self.value)}."
