"""Writes tensor expressions as CUDA statements, for one element at a time."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.ir import Call

from tenon.backends.cuda.code import Code, Memory, Scalar, c_type, literal
from tenon.backends.expressions import indices, scalars
from tenon.backends.expressions.algorithm import Algorithm, Bindings
from tenon.backends.expressions.emitter import ExpressionEmitter, dtype_of
from tenon.ir import dims
from tenon.ir.dims import Dim

_INFIX = {
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.And: "&&",
    tirx.Or: "||",
    tirx.BitwiseAnd: "&",
    tirx.BitwiseOr: "|",
    tirx.BitwiseXor: "^",
    tirx.Div: "/",
    tirx.Mod: "%",
    tirx.RShift: ">>",
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.LShift: "<<",
}
_FORMS = {
    tirx.Select: "{} ? {} : {}",
    tirx.Not: "!{}",
    tirx.BitwiseNot: "~{}",
    tirx.Min: "least({}, {})",
    tirx.Max: "most({}, {})",
}
_WRAPPING = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift)
_LONGEST_CHAIN = 256
_LARGEST_INDEX = 2**56


@dataclass(frozen=True)
class Team:
    """Threads that compute one reduction together: a warp, or a whole block with `scratch` between its warps."""

    size: int
    member: Dim
    scratch: Memory | None = None


@dataclass(frozen=True)
class Location:
    """Where an element lies, if no margin is negative. Otherwise it is zero."""

    memory: Memory
    address: Dim
    margins: tuple[Dim, ...] = ()


class Emitter(ExpressionEmitter[Scalar]):
    def __init__(self, algorithm: Algorithm, code: Code, inputs: Sequence[Memory]) -> None:
        super().__init__(algorithm)
        self.code = code
        self.inputs = {stage.name: memory for stage, memory in zip(algorithm.inputs, inputs, strict=True)}
        self.team: Team | None = None

    @property
    def memo(self) -> MutableMapping[object, Scalar]:
        return self.code.memo

    def load(self, name: str, address: Dim) -> Scalar:
        return self.code.load(self.inputs[name], address)

    def literal(self, expr: Any) -> Scalar:
        return literal(expr.value, dtype_of(expr))

    def number(self, dim: Dim) -> Scalar:
        return Scalar(f"i64({self.code.dim(dim)})", "int64")

    def cast(self, dtype: str, x: Scalar) -> Scalar:
        return self.code.keep(f"{c_type(dtype)}({x})", dtype)

    def reinterpret(self, dtype: str, x: Scalar) -> Scalar:
        return self.code.keep(f"bits_as<{c_type(dtype)}>({x})", dtype)

    def operator(self, kind: type, dtype: str, *operands: Scalar) -> Scalar:
        operand = "wrapping({})" if kind in _WRAPPING and "int" in dtype else "{}"
        form = f"{operand} {_INFIX[kind]} {operand}" if kind in _INFIX else _FORMS[kind]
        return self.code.keep(form.format(*operands), dtype)

    def function(self, name: str, *operands: Scalar) -> Scalar:
        if name == "sigmoid":
            return self.apply(scalars.sigmoid, *operands)
        dtype = operands[0].dtype
        function = {"float32": f"{name}f", "float64": name}.get(dtype, f"integer_{name}")
        return self.code.keep(f"{function}({', '.join(map(str, operands))})", dtype)

    def require(self, condition: Scalar, fault: Scalar) -> None:
        """The thread goes on, since others may be waiting for it at a barrier."""
        self.code.add(f"if (!{condition}) failed = report(fault, call, {fault});")

    def index(self, expr: Any, bindings: Bindings[Scalar]) -> Dim:
        """An index that all lanes take from the same data is read before them, so that a row is gathered in packs."""
        if isinstance(expr, Call) and expr.op.name == "te.tensor_load" and not self.provided:
            place = [self.index(n, bindings) for n in expr.args[1:]]
            if self.code.is_same_in_lanes(*place):
                with self.code.before_lanes():
                    return self.as_dim(self.element(expr.args[0], place))
            return self.as_dim(self.element(expr.args[0], place))
        return super().index(expr, bindings)

    def as_dim(self, value: Scalar) -> Dim:
        self.code.from_data.add(symbol := self.code.index(value.text, _LARGEST_INDEX))
        return symbol

    def test(self, margins: Sequence[Dim]) -> str:
        return " && ".join(f"{self.code.dim(margin)} >= 0" for margin in margins) or "true"

    def choose(self, margins: Sequence[Dim], expr: Any, bindings: Bindings[Scalar]) -> Scalar:
        result, (_, *sides) = self.code.variable(Scalar("{}", dtype_of(expr))), expr.args
        for header, side in zip((f"if ({self.test(margins)})", "else"), sides, strict=True):
            with self.code.block(header):
                self.code.add(f"{result} = {self.value(side, bindings)};")
        return result

    def locate(self, expr: Any, bindings: Bindings[Scalar]) -> Location:
        """For an expression that only moves, widens and pads with zeros. It writes no code."""
        if isinstance(expr, tirx.Cast | tirx.LShift):
            return self.locate(expr.value if isinstance(expr, tirx.Cast) else expr.a, bindings)
        head, *rest = expr.args
        if expr.op.name.endswith(".reinterpret"):
            return self.locate(head, bindings)
        if expr.op.name.endswith(".if_then_else"):
            inside = self.locate(rest[0], bindings)
            return Location(inside.memory, inside.address, inside.margins + self.margins(head, bindings))
        index = [self.index(i, bindings) for i in rest]
        if head.name in self.inputs:
            return Location(self.inputs[head.name], indices.flatten(index, self.algorithm.shapes[head.name]))
        return self.locate(head.op.body[0], self.bind(head, index))

    def combine(self, reduction: Any, total: Scalar, item: Scalar) -> Scalar:
        return self.value(reduction.combiner.result[0], self.globals.extended(["total", "item"], [total, item]))

    def reduce(self, expr: Any, bindings: Bindings[Scalar], part: tuple[Dim, Dim] | None = None) -> Scalar:
        """With a team, every member gets the total. `part` is the start and count of the terms to take."""
        code, (team, self.team) = self.code, (self.team, None)
        names, extents = [k.var.name for k in expr.axis], [self.index(k.dom.extent, bindings) for k in expr.axis]
        first, count = part or (0, dims.product(extents))
        size = team.size if team else 1
        width = next(
            n for n in (8, 4, 2, 1) if n == 1 or (team and count % n == 0 and dims.bounds(count)[0] >= n * size)
        )
        identity = self.value(expr.combiner.identity_element[0], bindings)
        total = recent = code.variable(identity)
        # A long sum of floats drifts, so each block of terms is summed from zero, and then added.
        is_sum = isinstance(expr.combiner.result[0], tirx.Add) and total.dtype.startswith("float")
        if is_sum and dims.bounds(count)[1] > _LONGEST_CHAIN * size:
            recent = code.variable(identity)
        is_short = team is None and isinstance(count, int) and count <= 16
        with code.loop(count // width, team.member if team else 0, size, 0 if is_short else 4) as step:
            with code.lanes(width) as lane:
                at = indices.unflatten(first + step * width + lane, extents)
                term = self.value(expr.source[0], bindings.extended(names, at))
                code.add(f"{recent} = {self.combine(expr, recent, term)};")
            if recent is not total:
                code.add(f"if ({code.dim(step // size % _LONGEST_CHAIN)} == 0) {total} += {recent}, {recent} = 0;")
        if recent is not total:
            code.add(f"{total} += {recent};")
        self.team = team
        if team is None:
            return total
        name, kind = code.name("combine"), c_type(total.dtype)
        with code.block(f"auto {name} = []({kind} a, {kind} b) -> {kind}"):
            code.add(f"return {self.combine(expr, Scalar('a', total.dtype), Scalar('b', total.dtype))};")
        code.add(";")
        if team.scratch is None:
            return code.keep(f"across_warp({total}, {name})", total.dtype)
        return code.keep(f"across_block<{size}>({total}, {name}, {team.scratch.name})", total.dtype)
