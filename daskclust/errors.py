"""The errors that blame the input rather than the program."""


class InputError(ValueError):
    """A fault in the data, the parameters or the job. The message names cause and cure."""


class InputTypeError(InputError, TypeError):
    """An input of the wrong kind, which scikit-learn's callers catch as `TypeError`."""


class ResultWarning(UserWarning):
    """A result is correct, but is probably not what the user was after."""


class PassingError(InputError):
    """A fault that may pass, such as a full disk. A job keeps its checkpoint."""
