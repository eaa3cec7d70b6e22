"""Builds many kernels at once, through the disk cache."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import tvm

from tenon.backends import cache, expressions, targets
from tenon.backends.kernel import CompiledKernel
from tenon.ir import dims
from tenon.ir.kernel import KernelBody

_Scheduled = TypeVar("_Scheduled")


def build_all(
    bodies: Mapping[str, KernelBody],
    salt: str,
    schedule: Callable[[KernelBody], _Scheduled],
    build: Callable[[_Scheduled], CompiledKernel],
    on_done: Callable[[bool], None],
) -> dict[str, CompiledKernel]:
    """Compiles each body, or finds it in the cache. `on_done` is told which, once for each."""
    kernels: dict[str, CompiledKernel] = {}
    pending: dict[str, Future[CompiledKernel]] = {}

    def build_and_store(scheduled: _Scheduled, key: str) -> CompiledKernel:
        cache.store("kernels", key, (kernel := build(scheduled)).to_bytes())
        return kernel

    def collect(wait: bool) -> None:
        for name in [name for name, future in pending.items() if wait or future.done()]:
            kernels[name] = pending.pop(name).result()
            on_done(False)

    # Scheduling holds the GIL and building does not, so the two overlap.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for name, body in bodies.items():
            if (stored := cache.lookup("kernels", key := f"{salt} {body.key}")) is not None:
                kernels[name] = CompiledKernel.from_bytes(stored)
                on_done(True)
            else:
                pending[name] = pool.submit(build_and_store, schedule(body), key)
            collect(wait=False)
        collect(wait=True)
    return {name: kernels[name] for name in bodies}


@functools.cache
def fingerprint(schedules: Path) -> str:
    """Changes whenever the code that generates kernels does."""
    digest = hashlib.sha256(tvm.__version__.encode())
    folders = schedules, Path(expressions.__file__).parent, Path(dims.__file__).parent, Path(targets.__file__).parent
    for path in (path for folder in folders for kind in ("*.py", "*.cuh") for path in sorted(folder.rglob(kind))):
        digest.update(path.read_bytes())
    return digest.hexdigest()
