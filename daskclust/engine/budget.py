"""One memory limit, shared out among blocks, samples and caches.

Anything that shapes a result comes from `Budget.planned`, which ignores detected memory.
"""

from dataclasses import dataclass
from typing import Any

import dask.config
from dask.utils import format_bytes, parse_bytes

from ..errors import InputError, shown

_INTERPRETER_BYTES = 350 * 10**6  # Python, the libraries and Numba's compiler.
_NOMINAL_LIMIT = 4 * 10**9
_NOMINAL_SAMPLE_BYTES = 256 * 10**6


def parse_limit(value: Any) -> int:
    """Read a size such as "1GB"."""
    try:
        blank = isinstance(value, str) and not value.strip()  # Dask would read it as 1 byte.
        size = 0 if blank else parse_bytes(value)
    except (ValueError, TypeError, AttributeError, OverflowError):
        size = 0
    if isinstance(value, bool) or size <= 0:
        raise InputError(
            f"{shown(value)} is not a memory limit. Give a size such as '1GB' or '500MB'."
        )
    return size


def _room(limit: int) -> int:
    return max(limit - _INTERPRETER_BYTES, limit // 2)


@dataclass(frozen=True)
class Budget:
    """The memory of one process: this one, or each worker."""

    explicit: int | None
    detected: int

    @classmethod
    def from_config(cls, detected: int) -> "Budget":
        """Combine `daskclust.memory-limit` with what the machine or the workers have."""
        setting = dask.config.get("daskclust.memory-limit", None)
        return cls(None if setting is None else parse_limit(setting), detected)

    @property
    def limit(self) -> int:
        """The limit in force."""
        return min(self.explicit or self.detected, self.detected)

    @property
    def planned(self) -> int:
        """Bytes for data, as far as results may know."""
        return _room(self.explicit or _NOMINAL_LIMIT)

    @property
    def sample_bytes(self) -> int:
        """The most that rows gathered in this process may take."""
        return self.planned * 2 // 5 if self.explicit else _NOMINAL_SAMPLE_BYTES

    def task_share(self, threads: int) -> int:
        """What each of this many tasks may take at once."""
        return _room(self.limit) * 2 // 3 // threads

    def slots(self, task_bytes: int, threads: int) -> int:
        """How many such tasks may run at once."""
        return max(1, min(threads, self.task_share(1) // task_bytes))

    def cache_bytes(self, task_bytes: int, threads: int) -> int:
        """What is left to keep data between passes. Half is spare: Dask spills beyond that."""
        return max(0, _room(self.limit) // 2 - self.slots(task_bytes, threads) * task_bytes)

    def require(self, needed: int, purpose: str, cure: str) -> None:
        """Refuse work that cannot fit."""
        if needed > _room(self.limit):
            enough = min(2 * needed, needed + _INTERPRETER_BYTES)
            raise InputError(
                f"The memory limit of {format_bytes(self.limit)} is too small for {purpose}. "
                f"Raise memory_limit (daskclust.memory-limit in Dask's config) above "
                f"{format_bytes(enough)}, or {cure}."
            )
