"""Writes tensor expressions as vector code: an index that holds the lane gives a vector."""

from __future__ import annotations

import functools
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from tvm import tirx

from tenon.backends.cpu.emit import functions, halves, reductions
from tenon.backends.cpu.emit.code import Code, Memory, Register, Variable
from tenon.backends.cpu.emit.vectors import Vectors
from tenon.backends.expressions import algorithm
from tenon.backends.expressions.algorithm import Algorithm
from tenon.backends.expressions.emitter import ExpressionEmitter, dtype_of
from tenon.ir.dims import Dim

Bindings = algorithm.Bindings[Register]


class _VariesByLane(Exception):
    """An index was computed from data, and differs between lanes."""


class Emitter(ExpressionEmitter[Register]):
    def __init__(
        self, algorithm: Algorithm, vectors: Vectors, inputs: Sequence[Memory], fault: Memory, lanes: int
    ) -> None:
        super().__init__(algorithm)
        self.vectors, self.fault, self.lanes = vectors, fault, lanes
        self.code: Code = vectors.code
        self.inputs = {stage.name: memory for stage, memory in zip(algorithm.inputs, inputs, strict=True)}
        self.gathers = 0
        """How many vectors have been read from places that data chose for each lane."""

    @property
    def memo(self) -> MutableMapping[object, Register]:
        return self.code.memo

    def load(self, name: str, address: Dim) -> Register:
        return self.vectors.load(self.inputs[name], address)

    def literal(self, expr: Any) -> Register:
        return Register(expr, dtype_of(expr))

    def number(self, dim: Dim) -> Register:
        return self.vectors.value(dim)

    def as_dim(self, value: Register) -> Dim:
        if value.width > 1:
            raise _VariesByLane
        return self.code.as_dim(value)

    def cast(self, dtype: str, x: Register) -> Register:
        if self.code.converts_halves and {dtype, x.dtype} == {"float16", "float32"}:
            return (halves.narrow if dtype == "float16" else halves.widen)(self.code, x)
        return self.code.convert(tirx.Cast, dtype, x)

    def reinterpret(self, dtype: str, x: Register) -> Register:
        return self.code.convert(tirx.reinterpret, dtype, x)

    def operator(self, kind: type, dtype: str, *operands: Register) -> Register:
        if kind in (tirx.Div, tirx.Mod):
            return functions.divide(self.code, kind, *operands)
        return self.code.op(kind, *operands)

    def function(self, name: str, *operands: Register) -> Register:
        return functions.call(self.code, name, *operands)

    def reduce(self, expr: Any, bindings: Bindings) -> Register:
        return reductions.reduce(self, expr, bindings)

    def read(self, expr: Any, bindings: Bindings) -> Register:
        try:
            return super().read(expr, bindings)
        except _VariesByLane:
            return self._gather(expr, bindings)

    def _gather(self, expr: Any, bindings: Bindings) -> Register:
        """The indices are computed and checked as vectors. Only the elements are fetched one by one."""
        code, vectors, (stage, *index) = self.code, self.vectors, expr.args
        assert vectors.lanes is not None
        self.gathers, own_lane = self.gathers + 1, vectors.lanes.index
        positions: list[Dim | Memory] = []
        for position in index:
            try:
                positions.append(self.index(position, bindings))
            except _VariesByLane:
                positions.append(vectors.spilled(self.value(position, bindings)))

        def fetch(fix: Callable[[Dim], Dim]) -> Register:
            at = [code.as_dim(vectors.load(n, fix(own_lane))) if isinstance(n, Memory) else fix(n) for n in positions]
            return self.element(stage, at)

        return vectors.each_lane(dtype_of(expr), fetch)

    def _lane_by_lane(self, expr: Any, bindings: Bindings) -> Register:
        return self.vectors.each_lane(dtype_of(expr), lambda fix: self.value(expr, bindings.fixed(fix)))

    def require(self, condition: Register, fault: Register) -> None:
        code, lanes = self.code, self.vectors.lanes
        failed = code.op(tirx.Not, condition)
        if failed.width > 1 and lanes is not None and lanes.is_masked:
            failed = code.op(tirx.And, failed, self.vectors.mask())
        with code.when(code.any(failed)):
            self.vectors.store_whole(self.fault, 0, fault, 1)
            code.leave()

    def simplified(self, margin: Dim) -> Dim:
        """An edge that falls between vectors is the same for all lanes."""
        lanes = self.vectors.lanes
        if lanes is None or not self.vectors.varies(margin):
            return margin
        return margin if self.vectors.varies(coarse := margin // lanes.width) else coarse

    def choose(self, margins: Sequence[Dim], expr: Any, bindings: Bindings) -> Register:
        code, vectors, lanes = self.code, self.vectors, self.vectors.lanes
        _, inside, outside = expr.args
        if any(vectors.slope(margin) is None for margin in margins):
            return self._lane_by_lane(expr, bindings)
        result = Variable(code, dtype_of(expr), lanes.width if lanes and vectors.varies(*bindings.dims) else 1)

        def take(side: Any) -> Callable[[], None]:
            return lambda: result.set(self.value(side, bindings))

        def join(node: Any, tests: list[Register]) -> Register:
            return functools.reduce(functools.partial(code.op, node), tests)

        # A margin is linear in the lane, so its first and last lanes bound it.
        ends = [dict.fromkeys(vectors.at_lane(m, n) for n in (0, lanes.count - 1 if lanes else 0)) for m in margins]
        all_inside = join(tirx.And, [code.less(-1, end) for pair in ends for end in pair])

        def straddle() -> None:
            regular = vectors.irregular  # the few vectors that straddle an edge do not make a loop irregular
            is_inside = join(tirx.And, [vectors.is_nonnegative(margin) for margin in margins])
            for side, guard in ((inside, is_inside), (outside, code.op(tirx.Not, is_inside))):
                with vectors.only_where(guard):
                    result.set(code.select(guard, self.value(side, bindings), result.value))
            vectors.irregular = regular

        def not_all_inside() -> None:
            all_outside = join(tirx.Or, [join(tirx.And, [code.less(end, 0) for end in pair]) for pair in ends])
            result.set(code.constant(0, result.dtype))
            code.branch(all_outside, take(outside), straddle)

        code.branch(all_inside, take(inside), not_all_inside if vectors.varies(*margins) else take(outside))
        return result.value
