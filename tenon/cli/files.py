"""Checks output paths before long work starts."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from tenon.errors import TenonError
from tenon.runtime.files import resolve_output, writing


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuses a path that cannot be written, or that is one of the files the command reads."""
    with writing(path):
        destination = resolve_output(path)
        if destination.exists() and any(source.exists() and destination.samefile(source) for source in sources):
            raise TenonError(f"cannot write {path}: the command reads this file, so choose another name")
        tempfile.TemporaryFile(dir=destination.parent).close()


def make_writable_folder(path: Path) -> None:
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()


def check_writable_folder(path: Path) -> None:
    """Makes nothing."""
    with writing(path):
        nearest = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
