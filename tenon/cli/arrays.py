"""Arrays in .npy and .npz files. Nothing here unpickles.

Those formats have no bfloat16: NumPy stores it as two raw bytes an element. Such arrays are read back as bfloat16,
float32 is accepted in their place, and bfloat16 outputs are written as float32, which holds them exactly.
"""

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tenon.errors import InputError, TenonError
from tenon.runtime.files import replacing
from tenon.tools.inputs import Arrays, narrow_to_bf16

__all__ = ["Arrays", "check_keys", "narrow_to_bf16", "read_feeds", "read_npy", "read_npz", "write_npz"]

_BF16 = np.dtype(ml_dtypes.bfloat16)
_SUFFIX = ".npy"
_MAX_ZIP_NAME_BYTES = 0xFFFF
# What NumPy and zipfile raise for bytes that are not what they expect.
_DAMAGE = (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError, EOFError, RuntimeError, zlib.error)


def read_feeds(archive: Path | None, singles: Mapping[str, Path]) -> Arrays:
    feeds = read_npz(archive) if archive else {}
    return feeds | {name: read_npy(path) for name, path in singles.items()}


def read_npy(path: Path) -> NDArray[Any]:
    with _reading(path, ".npy"), path.open("rb") as file:
        return _read_array(file)


def read_npz(path: Path) -> Arrays:
    arrays = {}
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                arrays[entry.filename.removesuffix(_SUFFIX)] = _read_array(member)
    return arrays


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    array = np.lib.format.read_array(file, allow_pickle=False)
    return array.view(_BF16) if array.dtype == np.dtype("V2") else array


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a regular file")
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (*_DAMAGE, zipfile.BadZipFile, MemoryError) as error:
        advice = "--input takes a file from numpy.save, and --inputs one from numpy.savez."
        raise InputError(f"cannot read {path} as a {kind} file of numbers: {error}\n{advice}") from error


def check_keys(names: Iterable[str]) -> None:
    """Refuses the few names that a zip archive would cut short or cannot encode."""
    for name in names:
        encoded = (name + _SUFFIX).encode(errors="replace")
        if "\0" in name or len(encoded) > _MAX_ZIP_NAME_BYTES or encoded.decode() != name + _SUFFIX:
            raise TenonError(f"a .npz file cannot hold the output name {name[:100]!r}: rename it in the model")


def write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # numpy.savez takes names as keyword arguments, so it fails on an output called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + _SUFFIX, "w", force_zip64=True) as member:
                stored = array.astype(np.float32) if array.dtype == _BF16 else array
                np.lib.format.write_array(member, stored, allow_pickle=False)
