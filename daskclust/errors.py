"""The errors that blame the input rather than the program."""

import reprlib
from typing import Any


class InputError(ValueError):
    """A fault in the data, the parameters or the job. The message names cause and cure."""


class InputTypeError(InputError, TypeError):
    """An input of the wrong kind, which scikit-learn's callers catch as `TypeError`."""


class ResultWarning(UserWarning):
    """A result is correct, but is probably not what the user was after."""


class PassingError(InputError):
    """A fault that may pass, such as a full disk. A job keeps its checkpoint."""


def shown(value: Any) -> str:
    """A value of any size, in a few words for a message."""
    if getattr(value, "ndim", 0):
        return f"an array of shape {value.shape}"
    return reprlib.repr(value)
