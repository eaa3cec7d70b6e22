"""Ops in which each step depends on the last, so that no tensor expression describes them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tvm import tirx

from tenon.backends.cpu.code import Memory, Register, Variable
from tenon.backends.cpu.frame import Frame
from tenon.backends.expressions import indices, scalars
from tenon.backends.expressions.rules import wrapped_indices
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim
from tenon.ir.types import BOOL, F64, compute_type, is_float


def schedule(frame: Frame) -> Dim:
    """Writes the kernel, and returns its cost in flops, or 0 if it cannot be split."""
    node = frame.algorithm.block.nodes[-1]
    return _PROCEDURES[type(node.op)](frame, node.op, *node.inputs)


def _read(frame: Frame, value: Value, index: Sequence[Dim]) -> Register:
    return frame.evaluator.element(frame.algorithm.stages[value], index)


def _write(frame: Frame, address: Dim, value: Register) -> None:
    stored = frame.evaluator.apply(lambda x: scalars.narrow(x, frame.result_type.dtype), value)
    frame.vectors.store(frame.result, address, stored)


def _combine(frame: Frame, kind: str, a: Register, b: Register) -> Register:
    return frame.evaluator.apply(functools.partial(scalars.elementwise, kind), a, b)


def _counter(frame: Frame, start: Dim) -> Variable:
    variable = Variable(frame.code, "int64")
    variable.set(Register(frame.code.dim(start), "int64"))
    return variable


def _scatter(frame: Frame, op: nn.Scatter, x: Value, positions: Value, updates: Value) -> Dim:
    code, vectors, row_size = frame.code, frame.vectors, dims.product(x.shape[1:])
    rows = wrapped_indices(frame.algorithm, positions, x.shape[0])
    vectors.sweep(
        x.type.size, [frame.lanes], lambda n: _write(frame, n, _read(frame, x, indices.unflatten(n, x.shape)))
    )
    with code.loop(positions.shape[0]) as update:
        start = code.as_dim(frame.evaluator.element(rows, [update])) * row_size

        def place(n: Dim) -> None:
            value = _read(frame, updates, [update, *indices.unflatten(n, x.shape[1:])])
            if op.combiner != "set":
                old = frame.evaluator.apply(lambda v: scalars.widen(v, x.dtype), vectors.load(frame.result, start + n))
                on_bools = {"add": "or", "mul": "and"} if x.dtype == BOOL else {}
                value = _combine(frame, on_bools.get(op.combiner, op.combiner), old, value)
            _write(frame, start + n, value)

        vectors.sweep(row_size, [frame.lanes], place)
    return 0


def _cumulative(frame: Frame, op: nn.Cumulative, x: Value) -> Dim:
    """Floats run in fp64, since a long chain of fp32 additions drifts."""
    code, others = frame.code, [axis for axis in range(x.rank) if axis != op.axis]
    wide = F64 if is_float(x.dtype) else x.dtype
    start, end = frame.share(lines := dims.product(x.shape[axis] for axis in others))
    with code.loop(end, start, limit=lines) as line:
        total = Variable(code, wide.name)
        total.set(code.constant(op.kind == "prod", wide.name))
        with code.loop(x.shape[op.axis]) as step:
            index = nn.replaced(indices.place([0] * x.rank, x.shape, others, line), op.axis, step)
            item = frame.evaluator.apply(lambda v: scalars.cast(v, wide), _read(frame, x, index))
            total.set(_combine(frame, "add" if op.kind == "sum" else "mul", total.value, item))
            result = frame.evaluator.apply(lambda v: scalars.cast(v, compute_type(x.dtype)), total.value)
            _write(frame, indices.flatten(index, x.shape), result)
    return 32 * x.type.size


def _nonzero(frame: Frame, op: nn.NonZero, mask: Value) -> Dim:
    code, found = frame.code, _counter(frame, 0)
    with code.loop(mask.shape[0]) as position:
        slot = code.as_dim(found.value)

        def record() -> None:
            _write(frame, slot, frame.vectors.value(position))
            found.set(code.op(tirx.Add, found.value, 1))

        code.branch(code.op(tirx.And, _read(frame, mask, [position]), code.less(slot, op.count)), record)
    return 0


def _argsort(frame: Frame, op: nn.ArgSort, x: Value) -> Dim:
    """A bottom-up merge sort of each row, which is stable."""
    code, vectors, length = frame.code, frame.vectors, x.shape[-1]
    merged = frame.scratch("int64", length)
    start, end = frame.share(rows := dims.product(x.shape[:-1]))
    with code.loop(end, start, limit=rows) as row:
        first = code.let(row * length)

        def precedes(a: Register, b: Register) -> Register:
            keys = [_read(frame, x, [*indices.unflatten(row, x.shape[:-1]), code.as_dim(n)]) for n in (a, b)]
            return frame.evaluator.apply(scalars.sorts_lower, *(keys[::-1] if op.descending else keys))

        vectors.sweep(length, [frame.lanes], lambda n: _write(frame, first + n, vectors.value(n)))
        run = _counter(frame, 1)
        with code.repeat_while(Register(tirx.LT(run.value.expr, code.dim(length)), "bool")):
            size = code.as_dim(run.value, low=1)
            with code.loop(code.let(dims.ceildiv(length, 2 * size))) as pair:
                edges = [code.let(dims.minimum((2 * pair + n) * size, length)) for n in range(3)]
                _merge(frame, first, edges, merged, precedes)
            vectors.sweep(length, [frame.lanes], lambda n: _write(frame, first + n, vectors.load(merged, n)))
            run.set(code.op(tirx.Mul, run.value, 2))
    return 512 * x.type.size


def _merge(
    frame: Frame, first: Dim, edges: list[Dim], merged: Memory, precedes: Callable[[Register, Register], Register]
) -> None:
    code, (low, middle, high) = frame.code, edges
    left, right = _counter(frame, low), _counter(frame, middle)
    with code.loop(high, low) as slot:
        i, j = code.as_dim(left.value), code.as_dim(right.value)
        a, b = (frame.vectors.load(frame.result, first + dims.minimum(n, high - 1)) for n in (i, j))
        left_is_spent = code.op(tirx.Not, code.less(i, middle))
        take_right = code.op(tirx.And, code.less(j, high), code.op(tirx.Or, left_is_spent, precedes(b, a)))
        frame.vectors.store(merged, slot, code.op(tirx.Select, take_right, b, a))
        taken = code.convert(tirx.Cast, "int64", take_right)
        right.set(code.op(tirx.Add, right.value, taken))
        left.set(code.op(tirx.Add, left.value, code.op(tirx.Sub, 1, taken)))


_PROCEDURES: dict[type, Callable[..., Dim]] = {
    nn.Scatter: _scatter,
    nn.Cumulative: _cumulative,
    nn.NonZero: _nonzero,
    nn.ArgSort: _argsort,
}
