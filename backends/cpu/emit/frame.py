"""The function that a schedule fills in: its parameters, its scratch memory and its share of the work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit import denormals
from tenon.backends.cpu.emit.code import Code, Memory, Register
from tenon.backends.cpu.emit.emitter import Emitter
from tenon.backends.cpu.emit.vectors import LINE_BYTES, Vectors
from tenon.backends.expressions import Algorithm, scalars
from tenon.backends.expressions.frame import KernelFrame
from tenon.backends.targets import Target
from tenon.ir import dims
from tenon.ir.choices import Knobs
from tenon.ir.dims import Dim

_MAX_PARTS = 4096


class Frame(KernelFrame[Register]):
    """Declares the signature that `backends.kernel.CompiledKernel` documents."""

    emitter: Emitter
    by_lines = False
    """Whether a share must be exactly one line of an image, so that pieces of work must be counted line by line."""

    def __init__(self, algorithm: Algorithm, target: Target, part: tuple[int, ...] = ()) -> None:
        self.part = part
        self.target = target
        self.knobs = Knobs()
        self.code = code = Code(
            vectors_always_flush=target.arch == "armv7",
            word_bits=target.word_bits,
            converts_halves=target.arch == "riscv64",
        )
        self.vectors = Vectors(code, target.has_cache)
        self.inputs = [code.pointer_parameter(scalars.storage_type(arg.dtype)) for arg in algorithm.block.args]
        self.result = code.pointer_parameter(scalars.storage_type(algorithm.block.results[0].dtype))
        self._scratch = code.pointer_parameter("uint8")
        self.scratch_bytes: Dim = 0
        self._scratch_used: Dim = 0
        self._fault = code.pointer_parameter("int32")
        for symbol in algorithm.symbols:
            code.dim_parameter(symbol)
        self._part = code.dim_parameter(dims.symbol("part", 0, 0, _MAX_PARTS))
        self.parts = code.dim_parameter(dims.symbol("parts", 0, 1, _MAX_PARTS))
        self.lanes = max(target.vector_bytes // 4, 1)
        self.start_algorithm(algorithm)

    def start_algorithm(self, algorithm: Algorithm) -> None:
        """Any version of the kernel's algorithm may follow the first, in a branch of its own."""
        self.algorithm, self.result_type = algorithm, algorithm.block.results[0].type
        self.emitter = Emitter(algorithm, self.vectors, self.inputs, self._fault, self.lanes)

    def start_variant(self, knobs: Knobs) -> None:
        """Forgets what an earlier schedule of the same kernel did. Only one of them runs, so they share the scratch."""
        self.knobs, self._scratch_used = knobs, 0
        self.emitter.provided = {}

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Inside, denormals may count as 0."""
        if self.code.may_flush:
            yield
            return
        denormals.set_flushing(self.code, self.target.arch, True)
        self.code.may_flush = True
        yield
        self.code.may_flush = False
        denormals.set_flushing(self.code, self.target.arch, False)

    def scratch(self, dtype: str, count: Dim) -> Memory:
        """Memory of this part's own, aligned to a cache line."""
        memory, before = self.code.view(self._scratch, self._scratch_used, dtype), self._scratch_used
        self._scratch_used += dims.ceildiv(count * np.dtype(dtype).itemsize, LINE_BYTES) * LINE_BYTES
        is_longest = self.scratch_bytes == before
        self.scratch_bytes = self._scratch_used if is_longest else dims.maximum(self.scratch_bytes, self._scratch_used)
        return memory

    def share(self, count: Dim) -> tuple[Dim, Dim]:
        """The start and end of this part's run of `count` equal pieces of work."""
        start, end = (self.code.let(count * n // self.parts) for n in (self._part, self._part + 1))
        return start, end

    def opaque(self, dim: Dim) -> Dim:
        """Like `Code.let`, but LLVM too loses sight of how the dim was computed.

        Its strength reduction repeats, in an innermost loop, the steps from an outer loop's index to an address. It
        cannot see through an exclusive or with a zero that only the caller knows to be one.
        """
        return dim if isinstance(dim, int) else self.rolled(dim)

    def rolled(self, dim: Dim) -> Dim:
        """An opaque dim even for a number, so that LLVM does not unroll a loop that seldom runs."""
        zero = tirx.Cast("int64", tirx.LT(self.code.dim(self.parts), self.code.dim(0)))
        hidden = Register(tirx.BitwiseXor(self.code.dim(dim), zero), "int64")
        return self.code.as_dim(hidden, 0, dims.bounds(dim)[1])

    def unknown(self, count: int) -> Dim:
        """A count above 0 of which LLVM knows not even the size, so that it cannot unroll the loop at all."""
        zero = tirx.RShift(self.code.dim(self.parts), self.code.dim(_MAX_PARTS.bit_length()))
        hidden = tirx.Max(tirx.BitwiseXor(self.code.dim(count), zero), self.code.dim(1))
        return count if count == 1 else self.code.as_dim(Register(hidden, "int64"), 0, count)

    def loop(self, count: Dim) -> AbstractContextManager[Dim]:
        return self.code.loop(count)

    def load_stored(self, address: Dim) -> Register:
        return self.vectors.load(self.result, address)

    def store_narrowed(self, address: Dim, value: Register) -> None:
        self.vectors.store(self.result, address, value)
