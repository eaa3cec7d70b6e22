"""Ops in which each step depends on the last, so that no tensor expression describes them."""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.schedules import columns
from tenon.backends.cpu.schedules.procedures import forest, fourier, sorting, suppression
from tenon.backends.expressions import indices
from tenon.backends.expressions.frame import running_type
from tenon.backends.expressions.rules import wrapped_indices
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim

_STRETCH = 32


def schedule(frame: Frame) -> Dim:
    """Writes the kernel, and returns its cost in flops, or 0 if it cannot be split."""
    node = frame.algorithm.block.nodes[-1]
    return _SCHEDULES[type(node.op)](frame, node.op, *node.inputs)


def _scatter(frame: Frame, op: nn.Scatter, x: Value, positions: Value, updates: Value) -> Dim:
    code, vectors, row_size = frame.code, frame.vectors, dims.product(x.shape[1:])
    rows = wrapped_indices(frame.algorithm, positions, x.shape[0])
    vectors.sweep(x.type.size, [frame.lanes], lambda n: frame.store(n, frame.read(x, indices.unflatten(n, x.shape))))
    with code.loop(positions.shape[0]) as update:
        start = code.as_dim(frame.emitter.element(rows, [update])) * row_size

        def place(n: Dim) -> None:
            frame.scatter_one(op, start + n, frame.read(updates, [update, *indices.unflatten(n, x.shape[1:])]))

        vectors.sweep(row_size, [frame.lanes], place)
    return 0


def _cumulative(frame: Frame, op: nn.Cumulative, x: Value) -> Dim:
    """Vectors run over the axes after this one."""
    code, vectors, wide = frame.code, frame.vectors, running_type(x.dtype)
    before, after = range(op.axis), range(op.axis + 1, x.rank)
    outer, inner = (dims.product(x.shape[axis] for axis in axes) for axes in (before, after))
    totals = code.allocate(wide.name, 1) if inner == 1 else frame.scratch(wide.name, dims.minimum(inner, columns.BAND))
    with columns.each_band(frame, outer, inner) as (line, first, count):
        at_line = indices.place([0] * x.rank, x.shape, before, line)
        vectors.sweep(
            count, [frame.lanes], lambda n: vectors.store(totals, n, code.constant(op.kind == "prod", wide.name))
        )
        with code.loop(x.shape[op.axis]) as step:

            def advance(n: Dim) -> None:
                index = indices.place(nn.replaced(at_line, op.axis, step), x.shape, after, first + n)
                vectors.store(totals, n, frame.accumulate_one(op, x, index, vectors.load(totals, n)))

            vectors.sweep(count, [frame.lanes], advance)
    return (32 if inner == 1 else 16) * x.type.size


def _nonzero(frame: Frame, op: nn.NonZero, mask: Value) -> Dim:
    """Most stretches of a sparse mask are skipped. In the others each place is written, and kept only if it is true."""
    code, vectors, (length,) = frame.code, frame.vectors, mask.shape
    found, places = code.counter(), code.allocate("int64", _STRETCH)
    with code.loop(dims.ceildiv(length, _STRETCH)) as stretch:
        first, is_hit = stretch * _STRETCH, code.variable(code.constant(True, "bool"))
        count = code.let(dims.minimum(length - first, _STRETCH))
        with code.when(code.equal(count, _STRETCH)), vectors.vector(_STRETCH) as lane:
            is_hit.set(code.any(frame.read(mask, [first + lane])))
        with code.when(is_hit.value):
            kept, slot = code.counter(), code.as_dim(found.value)
            with code.loop(count) as n:
                vectors.store(places, code.as_dim(kept.value), vectors.value(first + n))
                kept.update(tirx.Add, code.convert(tirx.Cast, "int64", frame.read(mask, [first + n])))
            with code.loop(dims.minimum(code.as_dim(kept.value), op.count - slot)) as n:
                frame.store(slot + n, vectors.load(places, n))
            found.update(tirx.Add, kept.value)
    return 0


_SCHEDULES: dict[type, Callable[..., Dim]] = {
    nn.Scatter: _scatter,
    nn.Cumulative: _cumulative,
    nn.NonZero: _nonzero,
    nn.ArgSort: sorting.argsort,
    nn.Suppress: suppression.suppress,
    nn.Fourier: fourier.transform,
    nn.Forest: forest.walk,
}
