"""Loops for TVM's `Reduce`: one total in each lane, or one total spread over the lanes."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tvm import tirx

from tenon.backends.cpu import functions
from tenon.backends.cpu.code import Register, Variable
from tenon.ir.dims import Dim

if TYPE_CHECKING:
    from tenon.backends.cpu.evaluator import Bindings, Evaluator

_CHAINS = 4
"""Independent vectors of partial totals, to hide the latency of combining."""


def reduce(evaluator: Evaluator, expr: Any, bindings: Bindings) -> Register:
    reduction = Reduction(evaluator, expr, bindings)
    lanes = evaluator.vectors.lanes
    if lanes is not None and evaluator.vectors.varies(*bindings.dims):
        return reduction.in_each_lane(lanes.width)
    with evaluator.vectors.using(None):
        return reduction.across_lanes()


class Reduction:
    def __init__(self, evaluator: Evaluator, expr: Any, bindings: Bindings) -> None:
        self.evaluator, self.bindings, self.code = evaluator, bindings, evaluator.code
        self.term, self.combiner = expr.source[0], expr.combiner.result[0]
        self.names = [axis.var.name for axis in expr.axis]
        self.extents = [evaluator.index(axis.dom.extent, bindings) for axis in expr.axis]
        self.identity = evaluator.value(expr.combiner.identity_element[0], bindings)

    @staticmethod
    def of(evaluator: Evaluator, stage: Any, index: list[Dim]) -> Reduction:
        return Reduction(evaluator, stage.op.body[0], evaluator.bind(stage, index))

    def start(self, width: int) -> Variable:
        total = Variable(self.code, self.identity.dtype, width)
        total.set(self.identity)
        return total

    def combine(self, total: Register, item: Register) -> Register:
        return self.evaluator.value(self.combiner, self.bindings.extended(["total", "item"], [total, item]))

    def accumulate(self, total: Variable, index: list[Dim]) -> None:
        bindings, vectors = self.bindings.extended(self.names, index), self.evaluator.vectors
        if isinstance(self.combiner, tirx.Add) and isinstance(self.term, tirx.Mul) and total.dtype.startswith("float"):
            a, b = (self.evaluator.value(factor, bindings) for factor in (self.term.a, self.term.b))
            updated = functions.multiply_add(self.code, a, b, total.value)
        else:
            updated = self.combine(total.value, self.evaluator.value(self.term, bindings))
        if vectors.lanes is not None and vectors.lanes.is_masked:
            updated = self.code.op(tirx.Select, vectors.mask(), updated, total.value)
        total.set(updated)

    def in_each_lane(self, width: int) -> Register:
        total = self.start(width)
        with ExitStack() as loops:
            self.accumulate(total, [loops.enter_context(self.code.loop(extent)) for extent in self.extents])
        return total.value

    def across_lanes(self) -> Register:
        vectors, lanes = self.evaluator.vectors, self.evaluator.lanes
        inner = max((n for n, extent in enumerate(self.extents) if extent != 1), default=0)
        length = self.extents[inner]
        widths = [lanes] if isinstance(length, int) and length < 2 * _CHAINS * lanes else [_CHAINS * lanes, lanes]
        fitting = [width for width in widths if not isinstance(length, int) or width <= length]
        tail = [length % lanes] if isinstance(length, int) and length % lanes else []
        totals = {width: self.start(width) for width in (*fitting, *tail)}
        with ExitStack() as loops:
            index = [loops.enter_context(self.code.loop(1 if n == inner else e)) for n, e in enumerate(self.extents)]

            def step(position: Dim) -> None:
                total = totals[vectors.lanes.width if vectors.lanes else 1]
                self.accumulate(total, [*index[:inner], position, *index[inner + 1 :]])

            vectors.sweep(length, widths, step)
        return self.fold([total.value for total in totals.values()] or [self.identity])

    def fold(self, pieces: list[Register]) -> Register:
        """Halves the widest piece, and combines pieces of equal width, until one scalar is left."""
        while len(pieces) > 1 or pieces[0].width > 1:
            first, *pieces = sorted(pieces, key=lambda piece: -piece.width)
            if pieces and pieces[0].width == first.width:
                pieces[0] = self.combine(first, pieces[0])
            else:
                half = 1 << ((first.width - 1).bit_length() - 1)
                pieces += [first.lanes(range(half)), first.lanes(range(half, first.width))]
        return pieces[0]
