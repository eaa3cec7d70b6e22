"""A compiled kernel, as the host program sees it."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from tenon.backends.link.bundle import rename, salted
from tenon.ir import dims
from tenon.ir.choices import Knob
from tenon.ir.dims import Dim
from tenon.ir.text.dim_parser import parse_dims


@dataclass(frozen=True)
class GpuLaunch:
    """A CUDA function whose parameters are all 64 bits wide:

        void ENTRY(const T *input..., T *result, int64_t dim..., uint64_t *fault, int64_t call)

    Pointers are aligned to 16 bytes. On `faults[i]`, the first thread to fail stores `call << 32 | i + 1` in `*fault`.
    """

    entry: str
    threads: int
    shared_bytes: int
    source: str
    registers: int = 0
    """For each thread, once it is compiled."""


@dataclass(frozen=True)
class CompiledKernel:
    """An object file that defines one function:

        int32_t SYMBOL(void *input..., void *result, void *scratch, int32_t *fault,
                       int64_t dim..., int64_t part, int64_t parts)

    The inputs are the body's arguments and the dims its symbols, in order. Pointers need only the alignment of
    their elements, except `scratch`, which needs 64 bytes and belongs to this thread alone. Calling it once for
    each part, in any order or at once, computes the result. It is not called for an empty result.

    It always returns 0, since TVM allows no other value. On `faults[i]` it stores `i + 1` in `*fault` and stops.
    `fault` is the start of the thread's `tn_notes`, which runtime/c/program.h describes.

    A GPU's kernel has a `launch` instead. Its object file holds the function's image, and its `work` counts blocks.
    """

    symbol: str
    object_code: bytes
    scratch_bytes: Dim
    """For each part, in terms of the body's symbols."""
    work: Dim
    """A rough cost in flops, in terms of the body's symbols. It is 0 if the kernel cannot be split."""
    faults: tuple[tuple[int, str], ...] = ()
    """The position of the body's node that failed, and what went wrong."""
    knobs: tuple[Knob, ...] = ()
    """The parameters that its schedule has."""
    upgrades: tuple[CompiledKernel, ...] = ()
    """The same kernel for each of the target's levels after the first."""
    launch: GpuLaunch | None = None

    def with_upgrades(self, upgrades: Sequence[CompiledKernel]) -> CompiledKernel:
        renamed = []
        for level, kernel in enumerate(upgrades):
            symbol = salted(kernel.symbol, f"level {level}")
            renamed.append(
                replace(kernel, symbol=symbol, object_code=rename(kernel.object_code, kernel.symbol, symbol))
            )
        scratch = functools.reduce(dims.maximum, [kernel.scratch_bytes for kernel in upgrades], self.scratch_bytes)
        return replace(self, scratch_bytes=scratch, upgrades=tuple(renamed))

    def to_bytes(self) -> bytes:
        knobs = [astuple(knob) for knob in self.knobs]
        launch = self.launch and astuple(self.launch)
        header = json.dumps([self.symbol, f"{self.scratch_bytes}, {self.work}", self.faults, knobs, launch])
        return header.encode() + b"\n" + self.object_code

    @staticmethod
    def from_bytes(data: bytes) -> CompiledKernel:
        header, _, object_code = data.partition(b"\n")
        symbol, sizes, faults, fields, launch = json.loads(header)
        scratch_bytes, work = parse_dims(sizes)
        knobs = tuple(Knob(name, x, default, tuple(a), tuple(b), splits) for name, x, default, a, b, splits in fields)
        facts = scratch_bytes, work, tuple(map(tuple, faults)), knobs
        return CompiledKernel(symbol, object_code, *facts, launch=launch and GpuLaunch(*launch))
