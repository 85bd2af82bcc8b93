"""Paths and URLs."""

import hashlib
import os
import re
from typing import Any

import fsspec

_CHANGE_MARKERS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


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


def exists(location: str, storage_options: dict[str, Any]) -> bool:
    """Whether anything is stored here."""
    files, path = fsspec.core.url_to_fs(location, **storage_options)
    return bool(files.exists(path))


def fingerprint(location: str, storage_options: dict[str, Any]) -> str:
    """A digest of the names, sizes and times of the files here, which any write changes."""
    files, path = fsspec.core.url_to_fs(
        location if is_url(location) else os.path.realpath(location), **storage_options
    )
    digest = hashlib.sha256()
    for name, details in sorted(files.find(path, detail=True).items()):
        facts = [name.removeprefix(path), *(details.get(key) for key in _CHANGE_MARKERS)]
        digest.update(repr(facts).encode())
    return digest.hexdigest()
