"""Output files: checked before long work starts, and written completely or not at all."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tenon.errors import TenonError


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuses a path that cannot be written, or that is one of the files the command reads."""
    destination = Path(os.path.realpath(path))
    with _writing(path):
        if destination.exists():
            if not destination.is_file():
                raise TenonError(f"cannot write {path}: it is not a regular file")
            if any(source.exists() and destination.samefile(source) for source in sources):
                raise TenonError(f"cannot write {path}: the command reads this file, so choose another name")
        tempfile.TemporaryFile(dir=destination.parent).close()


def make_writable_folder(path: Path) -> None:
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` if the block ends without an error."""
    destination = Path(os.path.realpath(path))
    partial = destination.with_name(f".tenon-{secrets.token_hex(8)}.partial")
    with _writing(path):
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TenonError(f"cannot write {path}: {error.strerror or error}") from error
