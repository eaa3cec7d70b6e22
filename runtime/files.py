"""Writes a file completely or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tenon.errors import TenonError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], error: type[TenonError] = TenonError) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` in one step if the block ends without an exception.

    Readers and mappings of the old file are not disturbed.
    """
    with writing(path, error):
        destination = resolve_output(path)
        partial = destination.with_name(f".tenon-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(destination)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def resolve_output(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` replaces. Raises OSError if that is a folder, a device or a pipe."""
    destination = Path(os.path.realpath(path))
    if destination.exists() and not destination.is_file():
        raise OSError("it is not a regular file")
    return destination


@contextlib.contextmanager
def writing(path: str | os.PathLike[str], error: type[TenonError] = TenonError) -> Iterator[None]:
    """Reports an OSError as a failure to write `path`."""
    try:
        yield
    except OSError as cause:
        raise error(f"cannot write {os.fspath(path)}: {cause.strerror or cause}") from cause
