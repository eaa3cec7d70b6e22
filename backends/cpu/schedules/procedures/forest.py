"""Tree ensembles. A row goes down a group of trees at once, so the CPU overlaps their loads and predicts no test.

A block of rows meets one group after another, which keeps both the rows and the group's nodes in the cache.
"""

from __future__ import annotations

import functools

from tvm import tirx

from tenon.backends.cpu.emit.code import Register, Variable
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.expressions import scalars
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim

_BLOCK = 128
_LATER_STEPS = 2
"""Between two tests for leaves, once the first has failed."""
_FLOPS_PER_TREE = 200
"""What a CPU computes in the time of a typical walk."""


def walk(frame: Frame, op: nn.Forest, x: Value, nodes: Value, leaves: Value, groups: Value) -> Dim:
    code, vectors, rows, width = frame.code, frame.vectors, x.shape[0], leaves.shape[1]
    combine = functools.partial(scalars.elementwise, op.combiner)
    start, end = frame.share(rows)
    with code.loop(dims.ceildiv(end - start, _BLOCK)) as block:
        first = code.let(start + block * _BLOCK)
        count = code.let(dims.minimum(end - first, _BLOCK))
        empty = code.constant(op.start, x.dtype.name)
        vectors.sweep(count * op.targets, [frame.lanes], lambda n: frame.store(first * op.targets + n, empty))
        with code.loop(groups.shape[0]) as group:
            *roots, steps, target = (_wide(frame, frame.read(groups, [group, n])) for n in range(op.GROUP + 2))
            with code.loop(first + count, first, limit=rows) as row:
                reached = _leaves(frame, op, x, row, nodes, roots, steps)
                place = row * op.targets + code.as_dim(target)

                def add_leaves(n: Dim) -> None:
                    total = frame.load_stored(place + n)
                    for leaf in reached:  # In order, since a vote between classes may turn on the last bit.
                        total = frame.emitter.apply(combine, total, frame.read(leaves, [leaf, n]))
                    frame.store(place + n, total)

                vectors.sweep(width, [frame.lanes], add_leaves)
    return rows * groups.shape[0] * op.GROUP * (_FLOPS_PER_TREE + width)


def _leaves(
    frame: Frame, op: nn.Forest, x: Value, row: Dim, nodes: Value, roots: list[Register], steps: Register
) -> list[Dim]:
    code = frame.code
    walks, turns = [code.variable(root) for root in roots], code.variable(steps)

    def field(at: Variable, offset: int) -> Register:
        return frame.read(nodes, [code.as_dim(at.value) + offset])

    is_unfinished = code.variable(code.constant(True, "bool"))
    with code.repeat_while(is_unfinished.value):
        with code.loop(code.as_dim(turns.value)):
            for at in walks:
                value = frame.read(x, [row, code.as_dim(_wide(frame, field(at, op.FEATURE)))])
                threshold = code.convert(tirx.reinterpret, value.dtype, field(at, op.THRESHOLD))
                side = _wide(frame, code.op(tirx.LE, value, threshold))
                at.set(code.op(tirx.Add, _wide(frame, field(at, op.CHILDREN)), side))
        marks = functools.reduce(functools.partial(code.op, tirx.BitwiseOr), [field(at, op.LEAF) for at in walks])
        is_unfinished.set(code.op(tirx.LT, marks, 0))
        turns.set(code.constant(_LATER_STEPS, "int64"))
    return [code.as_dim(_wide(frame, field(at, op.LEAF))) for at in walks]


def _wide(frame: Frame, number: Register) -> Register:
    return frame.code.convert(tirx.Cast, "int64", number)
