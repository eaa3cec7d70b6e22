"""Exponentials, logarithms, powers and the activations that saturate, on vectors of fp32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from tenon.backends.cpu.emit.code import Code, Register
from tenon.backends.cpu.emit.fitting import ROUNDER_32, ROUNDER_64, absolute, at_most, clamp, flip_sign, polynomial

_EXP = (1, 1, 0.49999997, 0.166665062, 0.0416671373, 0.0083690742, 0.00138888811)
_ERF_TOP = (1.12837911, 0.189667538, 0.0526681803, 0.00373837724, 0.000285062997, 2.06646905e-06)
_ERF_BOTTOM = (1, 0.501421273, 0.113819256, 0.0149143394, 0.0011573839, 3.82700164e-05)
_TANH_TOP = (1, 0.133810267, 0.0034955896, 2.06091045e-05, 1.33546889e-08)
_TANH_BOTTOM = (1, 0.467143416, 0.0258769877, 0.000328563707, 7.77657021e-07)

_LOG = (
    *(-0.49999997, 0.333333254, -0.250007778, 0.200016364, -0.166270941),
    *(0.141961485, -0.131140321, 0.127773106, -0.077780202),
)

_NORMAL_TAIL = (
    *(1.04427373, 0.0520772003, 0.0220610052, 0.00346601638),
    *(-1.32636824e-05, 8.29341952e-05, -3.54061854e-06, 9.98417249e-07),
)

_SMALLEST_NORMAL = 2.0**-126
_SQRT_HALF_BITS = 0x3F3504F3
_SQRT_HALF_BITS_64 = 0x3FE6A09E667F3BCD
_LN2_HIGH = 0.693359375  # 9 bits, so its product with an exponent is exact


def _exp(code: Code, x: Register) -> Register:
    """e^x = 2^n * e^r with x = n ln 2 + r. The bounds give a scale of 0, and a product that overflows.

    One factor cannot span all of n. Without denormals it spans n - 1. With them, two factors take half of n each.
    """
    low, bias, gain = (-87.5, 126, 2) if code.may_flush else (-176, 254, 1)
    x = clamp(code, x, low, 88.8)
    biased = code.multiply_add(x, 1 / math.log(2), ROUNDER_32 + bias)
    n = code.op(tirx.Sub, biased, ROUNDER_32 + bias)
    r = code.multiply_add(n, _LN2_HIGH - math.log(2), code.multiply_add(n, -_LN2_HIGH, x))
    result, bits = polynomial(code, r, [gain * c for c in _EXP]), code.convert(tirx.reinterpret, "uint32", biased)
    exponents = [code.op(tirx.LShift, bits, 23)]
    if not code.may_flush:
        half = code.op(tirx.LShift, code.op(tirx.RShift, bits, 1), 23)
        exponents = [half, code.op(tirx.Sub, exponents[0], half)]
    for exponent in exponents:
        result = code.op(tirx.Mul, result, code.convert(tirx.reinterpret, "float32", exponent))
    return result


def _sigmoid(code: Code, x: Register) -> Register:
    """With e^-x = 2^n * (even + odd) / (even - odd), the sigmoid's own division is the only one.

    The exponent is counted in eighths, which keeps both sums below 1, so that only the scale can overflow.
    """
    x, rounder, rate = clamp(code, x, -88.8, 30), (ROUNDER_32 + 127) / 8, -1 / (8 * math.log(2))
    biased = code.multiply_add(x, rate, rounder)
    rest = code.multiply_add(x, rate, code.op(tirx.Sub, rounder, biased))
    # The Pade approximant of degree 3 has 1 + r^2 / 10 and r / 2 + r^3 / 120, for r = rest * step.
    step = 8 * math.log(2)
    even = code.multiply_add(rest, rest, 10 / step**2)
    odd = code.op(tirx.Mul, rest, code.multiply_add(even, step / 12, 25 / (6 * step)))
    scale = code.op(tirx.LShift, code.convert(tirx.reinterpret, "uint32", biased), 23)
    top, bottom = code.op(tirx.Add, even, odd), code.op(tirx.Sub, even, odd)
    return code.op(tirx.Div, bottom, code.multiply_add(top, code.convert(tirx.reinterpret, "float32", scale), bottom))


def _expm1(code: Code, x: Register) -> Register:
    """Near 0, the polynomial without its leading 1. Elsewhere nothing cancels."""
    is_small = code.op(tirx.LT, absolute(code, x), math.log(2) / 2)
    small = code.op(tirx.Mul, x, polynomial(code, x, _EXP[1:]))
    return code.select(is_small, small, code.op(tirx.Sub, _exp(code, x), 1))


def _log(code: Code, x: Register) -> Register:
    """log x = n ln 2 + log(1 + f), with 1 + f between the square roots of 1/2 and 2."""
    is_denormal = code.op(tirx.LT, x, _SMALLEST_NORMAL)
    bits = code.convert(tirx.reinterpret, "int32", code.select(is_denormal, code.op(tirx.Mul, x, 2.0**23), x))
    exponent = code.op(tirx.RShift, code.op(tirx.Sub, bits, _SQRT_HALF_BITS), 23)
    mantissa = code.op(tirx.Sub, bits, code.op(tirx.LShift, exponent, 23))
    f = code.op(tirx.Sub, code.convert(tirx.reinterpret, "float32", mantissa), 1)
    near_one = code.multiply_add(code.op(tirx.Mul, f, f), polynomial(code, f, _LOG), f)
    n = code.convert(tirx.Cast, "float32", exponent)
    result = code.multiply_add(code.select(is_denormal, code.op(tirx.Sub, n, 23), n), math.log(2), near_one)
    result = code.select(code.op(tirx.LT, x, math.inf), result, x)
    result = code.select(code.op(tirx.EQ, x, 0), -math.inf, result)
    return code.select(code.op(tirx.LT, x, 0), math.nan, result)


def _log1p(code: Code, x: Register) -> Register:
    """log(u) for the rounded u = 1 + x, corrected to first order for what the rounding lost."""
    u = code.op(tirx.Add, x, 1)
    lost = code.op(tirx.Div, code.op(tirx.Sub, x, code.op(tirx.Sub, u, 1)), u)
    is_ordinary = code.op(tirx.And, code.op(tirx.GT, u, 0), code.op(tirx.LT, u, math.inf))
    result = code.op(tirx.Add, _log(code, u), code.select(is_ordinary, lost, 0))
    return code.select(code.op(tirx.EQ, u, 1), x, result)


def _pow(code: Code, x: Register, y: Register) -> Register:
    """2^(y log2 |x|) in fp64, so that a power that fp32 can hold is exact. The special cases are C's."""
    base, exponent = absolute(code, x), clamp(code, y, -(2.0**100), 2.0**100)
    wide_base, wide_exponent = (code.convert(tirx.Cast, "float64", each) for each in (base, exponent))
    product = code.op(tirx.Mul, _wide_log2(code, wide_base), wide_exponent)
    result = code.convert(tirx.Cast, "float32", _wide_exp2(code, clamp(code, product, -200, 200)))

    def is_whole(number: Register) -> Register:
        return code.op(tirx.EQ, code.intrinsic("llvm.trunc", number), number)

    is_finite = code.op(tirx.LT, base, math.inf)
    is_extreme = code.op(tirx.Or, code.op(tirx.EQ, base, 0), code.op(tirx.Not, is_finite))
    extreme = code.select(
        code.op(tirx.GT, y, 0), base, code.select(code.op(tirx.LT, y, 0), code.op(tirx.Div, 1, base), y)
    )
    result = code.select(is_extreme, extreme, result)
    signed = code.select(is_whole(code.op(tirx.Mul, exponent, 0.5)), result, flip_sign(code, result, x))
    is_complex = code.op(tirx.And, code.op(tirx.LT, x, 0), is_finite)
    result = code.select(is_whole(exponent), signed, code.select(is_complex, math.nan, result))
    return code.select(code.op(tirx.Or, code.op(tirx.EQ, y, 0), code.op(tirx.EQ, x, 1)), 1, result)


def _wide_log2(code: Code, x: Register) -> Register:
    """To 40 bits, for a positive, normal x: n + log2 m, where log m = 2 atanh((m - 1) / (m + 1))."""
    bits = code.convert(tirx.reinterpret, "uint64", x)
    biased = code.op(tirx.RShift, code.op(tirx.Add, bits, (1023 << 52) - _SQRT_HALF_BITS_64), 52)
    m = code.op(tirx.Sub, code.op(tirx.Add, bits, 1023 << 52), code.op(tirx.LShift, biased, 52))
    m = code.convert(tirx.reinterpret, "float64", m)
    n = code.convert(tirx.reinterpret, "float64", code.op(tirx.BitwiseOr, biased, (1023 + 52) << 52))
    s = code.op(tirx.Div, code.op(tirx.Sub, m, 1), code.op(tirx.Add, m, 1))
    series = polynomial(code, code.op(tirx.Mul, s, s), [2 / math.log(2) / k for k in range(1, 15, 2)])
    return code.multiply_add(s, series, code.op(tirx.Sub, n, 2.0**52 + 1023))


def _wide_exp2(code: Code, x: Register) -> Register:
    """To 32 bits, for a result that is normal."""
    biased = code.op(tirx.Add, x, ROUNDER_64 + 1023)
    rest = code.op(tirx.Sub, x, code.op(tirx.Sub, biased, ROUNDER_64 + 1023))
    scale = code.op(tirx.LShift, code.convert(tirx.reinterpret, "uint64", biased), 52)
    series = polynomial(code, rest, [math.log(2) ** k / math.factorial(k) for k in range(9)])
    return code.op(tirx.Mul, series, code.convert(tirx.reinterpret, "float64", scale))


def _normcdf(code: Code, x: Register) -> Register:
    """The tail beyond |x| is 1 / P(|x|)^16, fitted more closely far out. P only grows, so no clamp is needed."""
    power = polynomial(code, absolute(code, x), _NORMAL_TAIL)
    for _ in range(4):
        power = code.op(tirx.Mul, power, power)
    tail = code.op(tirx.Div, 1, power)
    return code.select(code.op(tirx.LT, x, 0), tail, code.op(tirx.Sub, 1, tail))


def _saturating(top: Sequence[float], bottom: Sequence[float], reach: float) -> Callable[[Code, Register], Register]:
    """x * P(x^2) / Q(x^2). Past `reach` the quotient is held, so the product passes 1 and is clamped to it."""

    def function(code: Code, x: Register) -> Register:
        square = at_most(code, code.op(tirx.Mul, x, x), reach * reach)
        ratio = code.op(tirx.Div, polynomial(code, square, top), polynomial(code, square, bottom))
        return clamp(code, code.op(tirx.Mul, x, ratio), -1, 1)

    return function


FITTED: dict[str, Callable[..., Register]] = {
    "exp": _exp,
    "sigmoid": _sigmoid,
    "normcdf": _normcdf,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "erf": _saturating(_ERF_TOP, _ERF_BOTTOM, 3.9),
    "tanh": _saturating(_TANH_TOP, _TANH_BOTTOM, 9.0),
}
