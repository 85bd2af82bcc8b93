"""Paths and URLs."""

import os
import re


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether fsspec, rather than the file system, resolves this."""
    return "://" in os.fspath(path)


def absolute(path: str | os.PathLike[str]) -> str:
    """A location that means the same on a worker with another working folder."""
    name = os.fspath(path).removeprefix("file://")
    return name if is_url(name) else os.path.abspath(os.path.expanduser(name))


def public_name(path: str | os.PathLike[str]) -> str:
    """A location without the credentials that a URL can carry, fit for messages and records."""
    name = os.fspath(path)
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", name) if is_url(name) else name
