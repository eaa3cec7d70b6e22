"""Conversions between fp16 and fp32 by integer arithmetic.

On RISC-V, LLVM would call routines that TVM adds to each kernel, and the two disagree on which register holds an fp16.
"""

from tvm import tirx

from tenon.backends.cpu.emit.code import Code, Register

_DROPPED_BITS = 13
_BIAS_CHANGE = (127 - 15) << 23
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
_INFINITY, _ONE_HALF = 0x7F800000, 0x3F000000
_LEAST_NORMAL = (_HALF_LEAST_NORMAL << _DROPPED_BITS) + _BIAS_CHANGE


def widen(code: Code, x: Register) -> Register:
    bits = code.convert(tirx.Cast, "int32", code.convert(tirx.reinterpret, "uint16", x))
    size = code.op(tirx.BitwiseAnd, bits, _HALF_SIGN - 1)
    moved = code.op(tirx.LShift, size, _DROPPED_BITS)
    denormal = code.op(tirx.Mul, code.convert(tirx.Cast, "float32", size), 2.0**-24)
    result = code.op(tirx.Add, moved, _BIAS_CHANGE)
    result = code.select(code.op(tirx.GE, size, _HALF_INFINITY), code.op(tirx.BitwiseOr, moved, _INFINITY), result)
    result = code.select(code.op(tirx.LT, size, _HALF_LEAST_NORMAL), _bits(code, denormal), result)
    sign = code.op(tirx.LShift, code.op(tirx.BitwiseXor, bits, size), 16)
    return code.convert(tirx.reinterpret, "float32", code.op(tirx.BitwiseOr, result, sign))


def narrow(code: Code, x: Register) -> Register:
    """Rounds to even."""
    magnitude = code.intrinsic("llvm.fabs", x)
    size = _bits(code, magnitude)
    odd = code.op(tirx.BitwiseAnd, code.op(tirx.RShift, size, _DROPPED_BITS), 1)
    rounded = code.op(tirx.Add, code.op(tirx.Add, size, (1 << _DROPPED_BITS - 1) - 1 - _BIAS_CHANGE), odd)
    result = code.intrinsic("llvm.smin", code.op(tirx.RShift, rounded, _DROPPED_BITS), _HALF_INFINITY)
    # Just above 0.5, fp32's steps are those of fp16's denormals.
    denormal = code.op(tirx.Sub, _bits(code, code.op(tirx.Add, magnitude, 0.5)), _ONE_HALF)
    result = code.select(code.op(tirx.LT, size, _LEAST_NORMAL), denormal, result)
    result = code.select(code.op(tirx.GT, size, _INFINITY), _HALF_NAN, result)
    sign = code.op(tirx.BitwiseAnd, code.op(tirx.RShift, _bits(code, x), 16), _HALF_SIGN)
    bits = code.convert(tirx.Cast, "uint16", code.op(tirx.BitwiseOr, result, sign))
    return code.convert(tirx.reinterpret, "float16", bits)


def _bits(code: Code, x: Register) -> Register:
    return code.convert(tirx.reinterpret, "int32", x)
