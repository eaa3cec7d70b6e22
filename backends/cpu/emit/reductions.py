"""Loops for TVM's `Reduce`: one total in each lane, or one total spread over the lanes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tvm import tirx

from tenon.backends.cpu.emit.code import Register, Variable
from tenon.ir import dims
from tenon.ir.dims import Dim

if TYPE_CHECKING:
    from tenon.backends.cpu.emit.emitter import Bindings, Emitter

_CHAINS = 4
"""Independent vectors of partial totals, to hide the latency of combining."""
LONGEST_CHAIN = 256

SumBlock = Callable[[dict[int, Variable], list[Dim], Dim, Dim], None]
"""Adds to the totals, at an index of the outer axes, from a first place on the inner axis for a count."""


def reduce(emitter: Emitter, expr: Any, bindings: Bindings) -> Register:
    reduction = Reduction(emitter, expr, bindings)
    lanes = emitter.vectors.lanes
    if lanes is not None and emitter.vectors.varies(*bindings.dims):
        return reduction.in_each_lane(lanes.width)
    with emitter.vectors.using(None):
        return reduction.across_lanes()


class Reduction:
    def __init__(self, emitter: Emitter, expr: Any, bindings: Bindings) -> None:
        self.emitter, self.bindings, self.code = emitter, bindings, emitter.code
        self.term, self.combiner = expr.source[0], expr.combiner.result[0]
        self.names = [axis.var.name for axis in expr.axis]
        self.extents = [emitter.index(axis.dom.extent, bindings) for axis in expr.axis]
        self.identity = emitter.value(expr.combiner.identity_element[0], bindings)
        self.inner = max((n for n, extent in enumerate(self.extents) if extent != 1), default=0)
        self.sums_floats = isinstance(self.combiner, tirx.Add) and self.identity.dtype.startswith("float")

    @staticmethod
    def of(emitter: Emitter, stage: Any, index: list[Dim]) -> Reduction:
        return Reduction(emitter, stage.op.body[0], emitter.bind(stage, index))

    def start(self, width: int) -> Variable:
        return self.code.variable(self.identity, width)

    def combine(self, total: Register, item: Register) -> Register:
        return self.emitter.value(self.combiner, self.bindings.extended(["total", "item"], [total, item]))

    def accumulate(self, total: Variable, index: list[Dim]) -> None:
        bindings, vectors = self.bindings.extended(self.names, index), self.emitter.vectors
        if self.sums_floats and isinstance(self.term, tirx.Mul):
            a, b = (self.emitter.value(factor, bindings) for factor in (self.term.a, self.term.b))
            updated = self.code.multiply_add(a, b, total.value)
        else:
            updated = self.combine(total.value, self.emitter.value(self.term, bindings))
        if vectors.lanes is not None and vectors.lanes.is_masked:
            updated = self.code.op(tirx.Select, vectors.mask(), updated, total.value)
        total.set(updated)

    def in_each_lane(self, width: int) -> Register:
        def sum_block(totals: dict[int, Variable], index: list[Dim], first: Dim, count: Dim) -> None:
            with self.code.loop(count) as position:
                self.accumulate(totals[width], [*index[: self.inner], first + position, *index[self.inner + 1 :]])

        return self.in_blocks(LONGEST_CHAIN, [width], sum_block)[0]

    def across_lanes(self) -> Register:
        vectors, lanes, block = (
            self.emitter.vectors,
            self.emitter.lanes,
            LONGEST_CHAIN * _CHAINS * self.emitter.lanes,
        )
        length = self.extents[self.inner]
        widths = [lanes] if dims.bounds(length)[1] < 2 * _CHAINS * lanes else [_CHAINS * lanes, lanes]
        used = widths
        if isinstance(length, int) and not self.is_split(block):
            used = [width for width in (*widths, length % lanes) if 0 < width <= length]

        def sum_block(totals: dict[int, Variable], index: list[Dim], first: Dim, count: Dim) -> None:
            def step(position: Dim) -> None:
                total = totals[vectors.width]
                self.accumulate(total, [*index[: self.inner], first + position, *index[self.inner + 1 :]])

            vectors.sweep(count, widths, step)

        return fold(self.in_blocks(block, used, sum_block) or [self.identity], self.combine)

    def is_split(self, block: int) -> bool:
        return self.sums_floats and dims.bounds(self.extents[self.inner])[1] > block

    def in_blocks(self, block: int, widths: list[int], sum_block: SumBlock) -> list[Register]:
        """Runs the loops, and gives a total of each width.

        A long sum of floats drifts, most of all over equal values. So each block is summed from zero, and then added.
        """
        code, length = self.code, self.extents[self.inner]
        is_long = self.sums_floats and dims.bounds(dims.product(self.extents))[1] > block
        totals = {width: self.start(width) for width in widths}
        with ExitStack() as loops:
            index = [loops.enter_context(code.loop(1 if n == self.inner else e)) for n, e in enumerate(self.extents)]
            first, count = 0 * length, length
            if self.is_split(block):
                first = loops.enter_context(code.loop(dims.ceildiv(length, block))) * block
                count = code.let(dims.minimum(length - first, block))
            partial = {width: self.start(width) for width in widths} if is_long else totals
            sum_block(partial, index, first, count)
            for width in widths if is_long else ():
                totals[width].set(self.combine(totals[width].value, partial[width].value))
        return [total.value for total in totals.values()]


def fold(pieces: list[Register], combine: Callable[[Register, Register], Register]) -> Register:
    """Halves the widest piece, and combines pieces of equal width, until one scalar is left."""
    while len(pieces) > 1 or pieces[0].width > 1:
        first, *pieces = sorted(pieces, key=lambda piece: -piece.width)
        if pieces and pieces[0].width == first.width:
            pieces[0] = combine(first, pieces[0])
        else:
            half = 1 << ((first.width - 1).bit_length() - 1)
            pieces += [first.lanes(range(half)), first.lanes(range(half, first.width))]
    return pieces[0]
