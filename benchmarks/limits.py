"""Measures one core's fp32 peak and its bandwidth from main memory."""

import ctypes
import mmap
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tenon.backends import targets

_MEMORY_BYTES = 512 << 20


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float


def measure() -> Limits:
    target = targets.resolve("native")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={target.vector_bytes}", "-shared"]
        source, built = Path(__file__).with_name("limits.c"), Path(folder, "limits.so")
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, "-nostdlib", source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.multiply_add.restype = library.read_memory.restype = ctypes.c_double

    memory = mmap.mmap(-1, _MEMORY_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        memory.madvise(mmap.MADV_HUGEPAGE)
    data, size = ctypes.byref(ctypes.c_char.from_buffer(memory)), ctypes.c_size_t(_MEMORY_BYTES)
    ctypes.memset(data, 0, _MEMORY_BYTES)
    sink = ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(-1, mmap.PAGESIZE)))

    def bandwidth(streams: int) -> float:
        return _best_rate(lambda: library.read_memory(data, size, ctypes.c_size_t(streams), sink), 10)

    peak = _best_rate(lambda: library.multiply_add(ctypes.c_long(1_000_000), sink), 300)
    return Limits(peak, max(map(bandwidth, (1, 2, 4, 8))))


def _best_rate(work: Callable[[], float], runs: int) -> float:
    rates = []
    for _ in range(runs):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return max(rates)
