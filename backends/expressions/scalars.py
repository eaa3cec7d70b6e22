"""Elementwise ops as TVM scalar expressions.

TVM's operators treat floats as real numbers (`x * 0` becomes 0), so arithmetic on data uses the node
constructors, which fold nothing. Bools and 16-bit floats are storage formats: see `widen` and `narrow`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from tvm import tirx

from tenon.errors import UnsupportedError
from tenon.ir.nn.elementwise import cast_range
from tenon.ir.types import BF16, BOOL, CODED_BITS, F16, F32, DType, compute_type, is_float

Scalar: TypeAlias = Any
REQUIRE = "tenon.require"
"""`REQUIRE(condition, fault, value)` is the value, unless the condition is false, which ends the kernel."""


def dtype_of(x: Scalar) -> DType:
    return np.dtype(str(x.ty.dtype))


def literal(value: Any, dtype: Any) -> Scalar:
    dtype = np.dtype(dtype)
    return tirx.FloatImm(dtype.name, float(value)) if is_float(dtype) else tirx.IntImm(dtype.name, int(value))


def index_literal(value: int) -> Scalar:
    if not -(2**63) <= value < 2**63:
        raise UnsupportedError(f"a size, stride or offset in the model comes to {value}, which does not fit in 64 bits")
    return tirx.IntImm("int64", value)


def like(x: Scalar, value: Any) -> Scalar:
    return literal(value, dtype_of(x))


def function(name: str, *operands: Scalar) -> Scalar:
    """A function under its name in C. Each target chooses how to compute it."""
    return tirx.call_pure_extern(dtype_of(operands[0]).name, name, *operands)


def require(condition: Scalar, fault: int, value: Scalar) -> Scalar:
    return tirx.call_pure_extern(dtype_of(value).name, REQUIRE, condition, literal(fault, "int32"), value)


def storage_type(dtype: DType) -> str:
    return "uint8" if dtype in CODED_BITS else {BOOL: "uint8", BF16: "uint16"}.get(dtype, dtype.name)


def widen(stored: Scalar, dtype: DType) -> Scalar:
    """From how an element is stored to how it is computed with."""
    if dtype == BOOL:
        return tirx.NE(stored, like(stored, 0))
    if dtype == BF16:
        return tirx.reinterpret("float32", tirx.LShift(tirx.Cast("uint32", stored), literal(16, "uint32")))
    return tirx.Cast("float32", stored) if dtype == F16 else stored


def narrow(x: Scalar, dtype: DType) -> Scalar:
    """The inverse of `widen`, rounding to even."""
    if dtype != BF16:
        return tirx.Cast(storage_type(dtype), x) if dtype in (BOOL, F16) else x
    bits = tirx.reinterpret("uint32", x)
    odd = tirx.BitwiseAnd(tirx.RShift(bits, like(bits, 16)), like(bits, 1))
    rounded = tirx.Select(_is_nan(x), like(bits, 0x7FC00000), tirx.Add(tirx.Add(bits, odd), like(bits, 0x7FFF)))
    return tirx.Cast("uint16", tirx.RShift(rounded, like(bits, 16)))


def cast(x: Scalar, dtype: DType) -> Scalar:
    source, target = dtype_of(x), compute_type(dtype)
    if target == BOOL and source != BOOL:
        return tirx.Not(tirx.EQ(x, like(x, 0)))
    if is_float(source) and not is_float(target):
        wide, low, high = cast_range(source, target)
        x = tirx.Cast(wide.name, tirx.Select(_is_nan(x), like(x, 0), minimum(maximum(x, like(x, low)), like(x, high))))
    if dtype_of(x) != target:
        x = tirx.Cast(target.name, x)
    return x if dtype == target else widen(narrow(x, dtype), dtype)


def bitcast(x: Scalar, source: DType, target: DType) -> Scalar:
    bits = narrow(x, source)
    same = storage_type(source) == storage_type(target)
    return widen(bits if same else tirx.reinterpret(storage_type(target), bits), target)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return _extreme(a, b, tirx.LT, tirx.Or)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return _extreme(a, b, tirx.GT, tirx.And)


def _extreme(a: Scalar, b: Scalar, loses: Any, on_bools: Any) -> Scalar:
    if dtype_of(a) == BOOL:
        return on_bools(a, b)
    if isinstance(a, tirx.FloatImm):
        a, b = b, a
    # Comparing with NaN is false, so a NaN in `a` stays without a test of its own.
    may_be_nan = is_float(dtype_of(b)) and not (isinstance(b, tirx.FloatImm) and not np.isnan(b.value))
    winner = tirx.Select(loses(a, b), b, a)
    if not may_be_nan:
        return winner
    # Setting every bit makes a NaN, and is faster than a second choice.
    bits = f"int{8 * dtype_of(a).itemsize}"
    ones = tirx.Select(_is_nan(b), literal(-1, bits), literal(0, bits))
    return tirx.reinterpret(dtype_of(a).name, tirx.BitwiseOr(tirx.reinterpret(bits, winner), ones))


def _is_nan(x: Scalar) -> Scalar:
    return tirx.Not(tirx.EQ(x, x))


def _negate(x: Scalar) -> Scalar:
    return tirx.Sub(like(x, -0.0), x)


def sigmoid(x: Scalar) -> Scalar:
    """For a back end or a type that has no such function of its own."""
    return tirx.Div(like(x, 1), tirx.Add(like(x, 1), function("exp", _negate(x))))


def _absolute(x: Scalar) -> Scalar:
    return function("fabs", x) if is_float(dtype_of(x)) else tirx.Select(tirx.LT(x, like(x, 0)), _negate(x), x)


def _is_minus_one(b: Scalar) -> Scalar:
    return tirx.EQ(b, like(b, -1)) if dtype_of(b).kind == "i" else literal(False, BOOL)


def _safe_divisor(b: Scalar) -> Scalar:
    """0 and -1 can trap. The rule reports a 0, but it may still sit in a vector's unused lanes."""
    return tirx.Select(tirx.Or(tirx.EQ(b, like(b, 0)), _is_minus_one(b)), like(b, 1), b)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if is_float(dtype_of(a)):
        return tirx.Div(a, b)
    return tirx.Select(_is_minus_one(b), _negate(a), tirx.Div(a, _safe_divisor(b)))


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    return function("fmod", a, b) if is_float(dtype_of(a)) else tirx.Mod(a, _safe_divisor(b))


def _power(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(b, tirx.FloatImm | tirx.IntImm) and b.value in (1, 2, 3):
        return a if b.value == 1 else tirx.Mul(a, _power(a, like(b, b.value - 1)))
    return function("pow", a, b)


def _shift(left: bool) -> Callable[[Scalar, Scalar], Scalar]:
    def apply(a: Scalar, b: Scalar) -> Scalar:
        last = like(b, dtype_of(a).itemsize * 8 - 1)
        fits = tirx.And(tirx.GE(b, like(b, 0)), tirx.LE(b, last))
        shifted = (tirx.LShift if left else tirx.RShift)(a, tirx.Select(fits, b, last))
        return shifted if not left and dtype_of(a).kind == "i" else tirx.Select(fits, shifted, like(a, 0))

    return apply


def _logical(on_bools: Any, on_integers: Any) -> Callable[..., Scalar]:
    return lambda *operands: (on_bools if dtype_of(operands[0]) == BOOL else on_integers)(*operands)


def _comparison(operator: Any) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda *operands: operator(*(tirx.Cast("uint8", x) if dtype_of(x) == BOOL else x for x in operands))


_KINDS: dict[str, Callable[..., Scalar]] = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": _divide,
    "rem": _remainder,
    "pow": _power,
    "neg": _negate,
    "abs": _absolute,
    "max": maximum,
    "min": minimum,
    "round": lambda x: function("rint", x),
    "sigmoid": lambda x: function("sigmoid", x) if dtype_of(x) == F32 else sigmoid(x),
    "not": _logical(tirx.Not, tirx.BitwiseNot),
    "and": _logical(tirx.And, tirx.BitwiseAnd),
    "or": _logical(tirx.Or, tirx.BitwiseOr),
    "xor": _logical(_comparison(tirx.NE), tirx.BitwiseXor),
    "shl": _shift(left=True),
    "shr": _shift(left=False),
    "eq": _comparison(tirx.EQ),
    "lt": _comparison(tirx.LT),
    "le": _comparison(tirx.LE),
    "select": tirx.Select,
}


def elementwise(kind: str, *operands: Scalar) -> Scalar:
    """Any of `nn`'s kinds. Those not listed above have the same name in C."""
    return _KINDS[kind](*operands) if kind in _KINDS else function(kind, *operands)
