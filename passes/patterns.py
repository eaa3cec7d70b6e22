"""Small matchers that rewrite rules share."""

import math

from tenon.ir import nn
from tenon.ir.core import Node, Value
from tenon.ir.rewrite import has_one_use
from tenon.ir.types import F32, F64, is_float


def scalar(value: Value) -> float | None:
    """The number, if the value is a constant with one element."""
    array = nn.constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def is_close(value: Value, number: float) -> bool:
    """Whether the value is this constant, to the rounding of its dtype."""
    found = scalar(value)
    tolerance = 1e-6 if value.dtype in (F32, F64) else 4e-3
    return found is not None and is_float(value.dtype) and math.isclose(found, number, rel_tol=tolerance)


def operands(value: Value, kind: str) -> list[Value] | None:
    """The operands, if the value is the result of this elementwise op."""
    match value.producer:
        case Node(nn.Elementwise(found), inputs) if found == kind:
            return inputs
    return None


def either_order(value: Value, kind: str) -> list[tuple[Value, Value]]:
    """Both orders of a commutative op's operands, or nothing if the value is not its result."""
    pair = operands(value, kind)
    return [] if pair is None else [(pair[0], pair[1]), (pair[1], pair[0])]


def factors(value: Value, depth: int = 2) -> list[Value]:
    """The leaves of a tree of products whose inner results have no other use."""
    pair = operands(value, "mul")
    if pair is None or depth == 0:
        return [value]
    return [leaf for x in pair for leaf in (factors(x, depth - 1) if has_one_use(x) else [x])]
