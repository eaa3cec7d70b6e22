"""The schedule for a reduction down long columns, such as one row times a matrix that is not constant.

A vector's total in a register would visit a new page for each term. Here a band of totals stays in the first cache,
and the rows stream past it, a few at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from tenon.backends.cpu.emit.code import Memory
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.emit.notes import share_count
from tenon.backends.cpu.emit.reductions import LONGEST_CHAIN, Reduction
from tenon.backends.expressions import indices
from tenon.backends.expressions.algorithm import TeTensor
from tenon.ir import dims, nn
from tenon.ir.dims import Dim

SHORTEST_ROW = 256
BAND = 4096
_ROWS_AT_ONCE = 8


def find_total(frame: Frame) -> TeTensor | None:
    """The stage that reduces one axis to the result's shape, if the last axis stays and may be long."""
    shape = frame.result_type.shape
    nodes = [node for node in frame.algorithm.block.nodes if isinstance(node.op, nn.Reduce | nn.MatMul | nn.Windowed)]
    if len(nodes) != 1 or nodes[0].output.shape != shape or not shape or dims.bounds(shape[-1])[1] < SHORTEST_ROW:
        return None
    later = frame.algorithm.block.nodes[frame.algorithm.block.nodes.index(nodes[0]) + 1 :]
    if isinstance(nodes[0].op, nn.Windowed) or any(
        not isinstance(node.op, nn.Pointwise) and node.output.shape == shape for node in later
    ):
        return None
    stage = frame.algorithm.stages[nodes[0].output]
    stage = stage if isinstance(stage.op.body[0], tirx.Reduce) else stage.op.input_tensors[0]  # A mean then divides.
    extents = [frame.emitter.index(k.dom.extent, frame.emitter.globals) for k in stage.op.body[0].axis]
    is_deep = len(extents) == 1 and dims.bounds(extents[0])[1] > 4 * _ROWS_AT_ONCE
    return stage if is_deep and not frame.algorithm.faults and stage.dtype != "bool" else None


@contextmanager
def each_band(frame: Frame, rows: Dim, length: Dim) -> Iterator[tuple[Dim, Dim, Dim]]:
    """Shares out bands of columns, narrower for more threads. Gives the row, the first column and the count."""
    code, bands, width = frame.code, 1 + 0 * length, length
    if dims.bounds(length)[1] >= 2 * SHORTEST_ROW:
        for_threads = dims.clamp(length // SHORTEST_ROW, 1, dims.ceildiv(share_count(frame), dims.maximum(rows, 1)))
        bands = code.let(dims.maximum(dims.ceildiv(length, BAND), for_threads))
        width = code.let(dims.ceildiv(dims.ceildiv(length, bands), frame.lanes)) * frame.lanes
    start, end = frame.share(pieces := rows * bands)
    with code.loop(end, start, limit=pieces) as piece:
        row, band = (code.let(n) for n in indices.unflatten(piece, [rows, bands]))
        yield row, band * width, length if bands == 1 else code.let(dims.clamp(length - band * width, 0, width))


def write(frame: Frame, total: TeTensor) -> None:
    code, vectors, (*outer, length) = frame.code, frame.vectors, frame.result_type.shape
    totals, recent = (frame.scratch(str(total.dtype), dims.minimum(length, BAND)) for _ in range(2))
    with each_band(frame, dims.product(outer), length) as (row, first, count):
        index = indices.unflatten(row, outer)
        plain = Reduction.of(frame.emitter, total, [*index, 0])
        (depth,) = plain.extents

        def clear(memory: Memory) -> None:
            vectors.sweep(count, [frame.lanes], lambda n: vectors.store(memory, n, plain.identity))

        def take_rows(top: Dim, rows: int) -> None:
            def step(n: Dim) -> None:
                reduction = Reduction.of(frame.emitter, total, [*index, first + n])
                partial = code.variable(vectors.load(recent, n), frame.lanes)
                for k in range(rows):
                    reduction.accumulate(partial, [top + k])
                vectors.store(recent, n, partial.value)

            vectors.sweep(count, [frame.lanes], step)

        def add_recent(n: Dim) -> None:
            vectors.store(totals, n, plain.combine(vectors.load(totals, n), vectors.load(recent, n)))

        clear(totals)
        with code.loop(dims.ceildiv(depth, LONGEST_CHAIN)) as block:
            top = block * LONGEST_CHAIN
            rows = code.let(dims.minimum(depth - top, LONGEST_CHAIN))
            clear(recent)
            with code.loop(rows // _ROWS_AT_ONCE) as group:
                take_rows(top + group * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
            with code.loop(rows, rows // _ROWS_AT_ONCE * _ROWS_AT_ONCE) as single:
                take_rows(top + single, 1)
            vectors.sweep(count, [frame.lanes], add_recent)
        frame.emitter.provided[total.name] = lambda at: vectors.load(totals, at[-1] - first)
        vectors.sweep(count, [frame.lanes], lambda n: frame.write_result([*index, first + n]))
        del frame.emitter.provided[total.name]
