"""One contraction as a GPU sees it: the format that it multiplies in, and how its operands reach shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tenon.backends.cuda.code import Memory, Scalar, c_type
from tenon.backends.cuda.emitter import Location
from tenon.backends.cuda.frame import MOST_ELEMENTS, Frame
from tenon.backends.cuda.layouts import PACK_BYTES
from tenon.backends.expressions import indices, scalars
from tenon.backends.expressions.algorithm import Bindings, Contraction
from tenon.ir import dims, nn
from tenon.ir.core import Node, Value
from tenon.ir.dims import Dim
from tenon.ir.traits import traits
from tenon.ir.types import BF16, F16, F32, I8, I32, U8, DType, compute_type, is_float
from tenon.ir.weights.packed import Interleaved, Unpack

_T = TypeVar("_T")


@dataclass(frozen=True)
class Span:
    """A tile's part of one axis of an operand."""

    first: Dim
    count: int
    extent: Dim


class Product:
    def __init__(self, frame: Frame, contraction: Contraction) -> None:
        self.frame, self.contraction, self.node = frame, contraction, contraction.node
        self.shape, self.total = frame.algorithm.shapes[contraction.stage.name], contraction.stage.op.body[0]
        emitter = frame.emitter
        self.depth_shape = [emitter.index(axis.dom.extent, emitter.globals) for axis in self.total.axis]
        self.depth, self.columns = dims.product(self.depth_shape), self.shape[contraction.column]
        self.rows, self.batch = self._size(contraction.rows), self._size(contraction.batch)

        formats = self._tensor_formats()
        self.on_tensor_cores = formats is not None
        computed = compute_type(self.node.output.dtype)
        self.sum = computed if computed.itemsize >= 4 else I32
        self.left, self.right = (Operand(self, n, dtype) for n, dtype in enumerate(formats or (self.sum, self.sum)))

    def _tensor_formats(self) -> tuple[DType, DType] | None:
        op, source = self.node.op, self.node.inputs[1].producer
        assert isinstance(op, nn.MatMul | nn.Conv)
        if source is not None and isinstance(source.op, Interleaved):
            return (U8, I8) if (source.op.left, source.inputs[0].dtype) == (U8, I8) else None
        narrow = self.node.output.dtype if op.operands is None else op.operands
        return (narrow, narrow) if narrow == F16 or (narrow == BF16 and self.frame.gpu.capability >= 80) else None

    def _size(self, axes: Sequence[int]) -> Dim:
        return dims.product(self.shape[axis] for axis in axes)

    def index(self, batch: Dim, row: Dim = 0, column: Dim = 0) -> list[Dim]:
        index, contraction = [0 * row] * len(self.shape), self.contraction
        for axes, flat in ((contraction.batch, batch), (contraction.rows, row), ([contraction.column], column)):
            index = indices.place(index, self.shape, axes, flat)
        return index


class Operand:
    """Its lines are the product's rows, or its columns."""

    def __init__(self, product: Product, side: int, dtype: DType) -> None:
        self._product, self._side, self._frame, self.dtype = product, side, product.frame, dtype
        self.stored, self.pack = scalars.storage_type(dtype), PACK_BYTES // dtype.itemsize
        self.lines, self.depth = (product.rows, product.columns)[side], product.depth
        self._value = product.node.inputs[side]
        self._interleaved: Memory | None = None
        match self._value.producer:
            case Node(Interleaved() as layout, [packed]):
                self._interleaved = self._frame.inputs[self._frame.algorithm.block.args.index(packed)]
                self.depth = dims.ceildiv(self.depth, layout.run) * layout.run
        self.is_turned = bool(side) and self._runs_along_lines()
        """Whether its tile in shared memory has the lines side by side, not the steps of the depth."""

    def _runs_along_lines(self) -> bool:
        if self._interleaved:
            return False
        line, step = dims.index("line", self.lines), dims.index("step", self.depth)
        with self._frame.code.trial() as addresses:
            self._read(0, line, step)
        return all(dims.coefficient(address, step) != 1 for address in addresses)

    def _factor(self, batch: Dim, line: Dim, step: Dim) -> tuple[Any, Bindings[Scalar]]:
        product = self._product
        index = product.index(batch, *((0, line) if self._side else (line, 0)))
        names, steps = [k.var.name for k in product.total.axis], indices.unflatten(step, product.depth_shape)
        factors = product.total.source[0].a, product.total.source[0].b
        return factors[self._side], self._frame.emitter.bind(product.contraction.stage, index).extended(names, steps)

    def _locate(self, batch: Dim, line: Dim, step: Dim) -> Location:
        if self._interleaved:
            return Location(self._interleaved, (batch * self.lines + line) * self.depth + step)
        return self._frame.emitter.locate(*self._factor(batch, line, step))

    def _read(self, batch: Dim, line: Dim, step: Dim) -> Scalar:
        code, emitter = self._frame.code, self._frame.emitter
        if self._interleaved:
            value = code.load(self._interleaved, self._locate(batch, line, step).address)
        else:
            value = emitter.value(*self._factor(batch, line, step))
        if is_float(self.dtype):
            return emitter.apply(lambda x: scalars.narrow(x, self.dtype), value)
        return code.keep(f"{c_type(self.stored)}({value})", self.stored)

    def _copyable(self, batch: Dim, slow: Dim, pack: Dim) -> Location | None:
        """Where a whole pack lies, if memory holds it just as the tile does."""
        lane = dims.index("lane", self.pack)
        found = self._locate(batch, *self._ordered(slow, pack * self.pack + lane))
        is_run = dims.coefficient(found.address, lane) == 1 and (found.address - lane) % self.pack == 0
        if not is_run or lane in dims.symbols(*found.margins) or found.memory.dtype != self.stored:
            return None
        return Location(found.memory, found.address - lane, found.margins)

    def _ordered(self, slow: _T, fast: _T) -> tuple[_T, _T]:
        return (fast, slow) if self.is_turned else (slow, fast)

    def stride(self, lines: int, depth: int) -> int:
        """An odd number of packs, so that eight rows of a tile fall in different banks."""
        return (lines if self.is_turned else depth) + self.pack

    def tile_size(self, lines: int, depth: int) -> int:
        return (depth if self.is_turned else lines) * self.stride(lines, depth)

    def tile_bytes(self, lines: int, depth: int) -> int:
        return self.tile_size(lines, depth) * self.dtype.itemsize

    def place(self, stride: int, line: Dim, step: Dim) -> Dim:
        slow, fast = self._ordered(line, step)
        return slow * stride + fast

    def fetch(self, batch: Dim, lines: Span, depth: Span, thread: Dim, tile: Memory, start: Dim) -> None:
        """The block's threads fill a tile, with zeros where it overhangs the depth."""
        code = self._frame.code
        slow, fast = (depth, lines) if self.is_turned else (lines, depth)
        packs, is_whole = fast.count // self.pack, fast.extent % self.pack == 0
        probes = (
            dims.index("batch", self._product.batch),
            dims.index("slow", slow.extent),
            dims.index("fast", fast.extent // self.pack),
        )
        is_stored = self._interleaved is not None or _only_moves(self._value, self.dtype)
        is_copied = is_stored and is_whole and self._copyable(*probes) is not None
        with self._each_pack(slow.count, packs, thread, unroll=0 if is_copied else 2) as (line, pack):
            place = code.dim(start + line * self.stride(lines.count, depth.count) + pack * self.pack)
            wanted = slow.first + line, fast.first // self.pack + pack
            if is_copied:
                self._copy(batch, wanted, (slow.extent, fast.extent // self.pack), f"{tile.name}, {place}")
                return
            code.add(f"Pack<{c_type(self.stored)}, {self.pack}> {(values := code.name('p'))} = {{}};")
            with (
                code.below(wanted[0], slow.extent) as at,
                code.below(wanted[1], dims.ceildiv(fast.extent, self.pack)) as whole,
                code.lanes(self.pack) as lane,
                code.below(whole * self.pack + lane, (whole + 1) * self.pack if is_whole else fast.extent) as n,
            ):
                code.add(f"{values}.at[{code.dim(lane)}] = {self._read(batch, *self._ordered(at, n))};")
            code.add(f"store_pack({tile.name}, {place}, {values});")

    @contextmanager
    def _each_pack(self, rows: int, packs: int, thread: Dim, unroll: int) -> Iterator[tuple[Dim, Dim]]:
        """Gives this thread's rows and packs of a tile, as symbols whose bounds spare the tests of whole tiles."""
        code, threads = self._frame.code, self._frame.threads

        def named(number: Dim, height: int) -> tuple[Dim, Dim]:
            row, pack = _spread_over_banks(number, height, packs)
            return code.index(code.dim(row), height), code.index(code.dim(pack), packs)

        if threads % (8 * packs) == 0 and rows * packs % threads == 0:
            row, pack = named(thread, threads // packs)
            with code.loop(rows * packs // threads, unroll=unroll) as turn:
                yield turn * (threads // packs) + row, pack
            return
        with (
            code.loop(-(-rows * packs // threads), unroll=unroll) as turn,
            code.below(turn * threads + thread, rows * packs) as number,
        ):
            yield named(number, rows)

    def _copy(self, batch: Dim, wanted: Sequence[Dim], extents: Sequence[Dim], destination: str) -> None:
        """Beyond the depth it copies zeros. Beyond the lines it repeats the last, since their sums are not used."""
        code, (_, (step, depth)) = self._frame.code, self._ordered(*zip(wanted, extents, strict=True))
        margins = [] if dims.is_nonnegative(depth - 1 - step) else [depth - 1 - step]
        inside = [code.index(code.dim(code.clamped(*each)), each[1], MOST_ELEMENTS) for each in zip(wanted, extents)]
        found = self._copyable(batch, *inside)
        assert found is not None
        test = self._frame.emitter.test([*margins, *found.margins])
        code.add(f"copy_soon({destination}, {found.memory.name}, {code.dim(found.address)}, {test});")


def _spread_over_banks(number: Dim, rows: int, packs: int) -> tuple[Dim, Dim]:
    """A thread's row and pack of a tile. Eight threads store at once, and their packs fall in different banks.

    Rows are an odd number of packs apart. So runs of n packs fill the banks if they come from every n-th row.
    """
    run = math.gcd(packs, 8)
    if rows % 8:
        return number // packs, number % packs
    group, part, phase, spaced, pack = indices.unflatten(number, [rows // 8, packs // run, run, 8 // run, run])
    return 8 * group + run * spaced + phase, run * part + pack


def _only_moves(value: Value, stored: DType | None = None) -> bool:
    """Whether it is an input of the kernel, of that dtype if one is given, after views and exact widening."""
    while (node := value.producer) is not None:
        widens = isinstance(node.op, nn.Cast) and (node.inputs[0].dtype, node.output.dtype) in _WIDENINGS
        if not widens and not traits(node.op).is_view and not isinstance(node.op, Unpack):
            return False
        (value,) = node.inputs
    return stored is None or value.dtype == np.dtype(stored)


_WIDENINGS = {(F16, F32), (BF16, F32), (U8, I32), (I8, I32), (I8, F32), (U8, F32)}
