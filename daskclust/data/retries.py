"""Reads that fail for a moment."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.1, 0.5, 2.0)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


def is_transient(error: BaseException) -> bool:
    """Whether a network or a disk failed, rather than the data."""
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING) and error.errno not in (None, errno.EINVAL)
    return type(error).__module__.partition(".")[0] in ("aiohttp", "botocore")


def retried(read: Callable[[], T]) -> T:
    """Try a read up to four times."""
    for pause in PAUSES:
        try:
            return read()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause)
    return read()
