"""A disk cache of build products, keyed by content.

An entry is the SHA-256 of its data followed by the data, and appears by an atomic rename. So processes can share the
folder without locks, and any file in it may be deleted at any time.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

_LAYOUT = "v1"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """$TENON_CACHE_DIR, or `tenon` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("TENON_CACHE_DIR"):
        return Path(chosen).absolute()
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base, "tenon").absolute()
    base = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(base), "tenon").absolute()


def _entry(kind: str, key: bytes | str) -> Path:
    name = hashlib.sha256(key.encode("utf-8", "surrogatepass") if isinstance(key, str) else key).hexdigest()
    return folder() / _LAYOUT / kind / name[:2] / name[2:]


def lookup(kind: str, key: bytes | str) -> bytes | None:
    """The data stored under this key, or None if it is missing or damaged."""
    try:
        content = _entry(kind, key).read_bytes()
    except OSError:
        return None
    digest, data = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def store(kind: str, key: bytes | str, data: bytes) -> None:
    """Keep data for later lookups. Does nothing where the folder cannot be written."""
    entry = _entry(kind, key)
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=entry.parent, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(hashlib.sha256(data).digest())
                file.write(data)
            os.replace(partial, entry)
        except BaseException:
            os.unlink(partial)
            raise


def cached(kind: str, key: bytes | str, build: Callable[[], bytes]) -> bytes:
    """The data stored under this key, built and stored first if need be."""
    data = lookup(kind, key)
    if data is None:
        data = build()
        store(kind, key, data)
    return data
