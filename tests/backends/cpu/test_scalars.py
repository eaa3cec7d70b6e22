"""Every elementwise op and cast, on the values where they are most often wrong."""

import math

import numpy as np
import pytest

import tenon
from support.graphs import check, each_level, random, runnable, trace
from tenon.ir import nn
from tenon.ir.nn.elementwise import KINDS
from tenon.ir.types import ARITHMETIC_DTYPES, BF16, F32, is_float

QUICK = [np.dtype(name) for name in ("bool", "int8", "uint32", "int64", "float32")] + [BF16]
DTYPES = [pytest.param(d, id=d.name, marks=[] if d in QUICK else [pytest.mark.full]) for d in ARITHMETIC_DTYPES]


def edges(dtype):
    if is_float(dtype):
        return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1, -1, 1.5, 2.5, -2.5, 3, -7.25], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    small = [n for n in (-7, -2, -1, 0, 1, 2, 3, limits.bits - 1, limits.bits) if n >= limits.min]
    return np.array([limits.min, limits.max, *small], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_kind(dtype):
    letter = "f" if is_float(dtype) else "b" if dtype.kind == "b" else "i"
    a, b = (x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype)))
    divisor = np.where(b == 0, a.dtype.type(1), b) if letter == "i" else b

    def each(a, b, divisor):
        results = [nn.select(a < b, a, b)]
        for name, kind in KINDS.items():
            if letter in kind.dtypes and kind.arity < 3:
                results.append(nn.elementwise(name, *[a, divisor if name in ("div", "rem") else b][: kind.arity]))
        return results

    check(each, a, b, divisor)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_cast(dtype):
    x = np.concatenate([edges(dtype), np.array([300.7, -200, 6e4]).astype(dtype)]) if is_float(dtype) else edges(dtype)
    check(lambda x: [nn.cast(x, target) for target in ARITHMETIC_DTYPES], x)


def test_sixteen_bit_floats_round_to_even_inside_a_kernel():
    x = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 3.4e38, 1e-30], np.float32)
    module = tenon.compile(trace(lambda x: [nn.cast(nn.cast(x, t), "float32") for t in (BF16, "float16")], x))
    with np.errstate(over="ignore"):
        for got, dtype in zip(module.run({"x0": x}).values(), (BF16, np.float16)):
            np.testing.assert_array_equal(got, x.astype(dtype).astype(np.float32))


def test_floats_are_not_simplified_as_real_numbers():
    x = np.array([np.nan, np.inf, -0.0, 1e-9], np.float32)
    module = tenon.compile(trace(lambda x: [x * 0, x - x, (x + 2.5) - 2.5, 1 / (x + 0), 1 / -x], x))
    with np.errstate(all="ignore"):
        expected = [x * 0, x - x, (x + 2.5) - 2.5, 1 / (x + 0), 1 / -x]
    for got, want in zip(module.run({"x0": x}).values(), expected):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("kind", ["div", "rem"])
def test_integer_division_by_zero_is_an_error(kind):
    module = tenon.compile(trace(lambda a, b: nn.elementwise(kind, a, b), ("int32", ["n"]), ("int32", ["n"])))
    a = np.arange(1, 12, dtype=np.int32)
    with pytest.raises(tenon.InputError, match="division by zero"):
        module.run({"x0": a, "x1": a[::-1] - 1})
    assert module.run({"x0": a, "x1": a})["y0"].tolist() == [int(kind == "div")] * 11


@each_level
@pytest.mark.parametrize(
    "kind, exact, reach, bound",
    [("exp", np.exp, 86.9, 2e-7), ("erf", np.vectorize(math.erf), 6, 5e-7), ("tanh", np.tanh, 12, 5e-7)],
)
def test_fitted_functions_keep_their_documented_error(target, kind, exact, reach, bound):
    module = tenon.compile(trace(lambda x: nn.elementwise(kind, x), ("n",)), runnable(target))
    x = np.concatenate([np.linspace(-reach, reach, 200_000), np.geomspace(1e-30, 1, 1000)]).astype(np.float32)
    np.testing.assert_allclose(module.run({"x0": x})["y0"], exact(x.astype(np.float64)), rtol=bound)
    far = np.array([-np.inf, -1e30, -200, 200, 1e30, np.inf], np.float32)
    assert module.run({"x0": far})["y0"].tolist() == ([0] * 3 + [np.inf] * 3 if kind == "exp" else [-1] * 3 + [1] * 3)


def test_sigmoid_keeps_its_documented_error():
    module = tenon.compile(trace(lambda x: nn.elementwise("sigmoid", x), ("n",)))
    x = np.linspace(-87, 40, 400_001).astype(np.float32)
    error = module.run({"x0": x})["y0"] * (1 + np.exp(-x.astype(np.float64))) - 1
    assert (abs(error) < 3e-7 + 1.4e-8 * np.maximum(-x, 0)).all()
    far = np.array([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(module.run({"x0": far})["y0"], [0, 0, 0, 0.5, 1, 1, 1, np.nan])


def test_exp_reaches_the_largest_float():
    check(lambda x: nn.elementwise("exp", x), np.array([88.0, 88.72, 88.73], np.float32))


@pytest.mark.parametrize("kind", ["log", "log1p", "expm1"])
def test_fitted_functions_are_accurate_near_their_zero(kind):
    module = tenon.compile(trace(lambda x: nn.elementwise(kind, x), ("n",)))
    small = np.geomspace(1e-30, 0.999, 20_000)
    large = np.geomspace(1, 88 if kind == "expm1" else 3e38, 50_000)
    x = np.concatenate([small, 1 + small, 1 - small, large, [] if kind == "log" else -small]).astype(np.float32)
    np.testing.assert_allclose(module.run({"x0": x})["y0"], getattr(np, kind)(x.astype(np.float64)), rtol=4e-7)


def test_gelu_keeps_its_documented_error():
    module = tenon.compile(trace(nn.gelu, ("n",)))
    x = np.linspace(-12, 12, 400_001).astype(np.float32)
    exact = x * np.vectorize(math.erfc)(x.astype(np.float64) * -math.sqrt(0.5)) / 2
    np.testing.assert_allclose(module.run({"x0": x})["y0"], exact, rtol=2e-7, atol=8e-7)
    np.testing.assert_allclose(module.run({"x0": x})["y0"][x < -3.5], exact[x < -3.5], rtol=0, atol=5e-8)
    far = np.array([-np.inf, -1e30, -20, 0, 20, 1e30, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(module.run({"x0": far})["y0"], np.float32([np.nan, 0, 0, 0, *far[4:]]))


def floats_of_every_size(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2**32, count, np.uint32).view(np.float32)


def assert_rounds_like(kind, exact, *operands, bound):
    module = tenon.compile(trace(lambda *xs: nn.elementwise(kind, *xs), *[("n",)] * len(operands)))
    got = module.run({f"x{n}": x for n, x in enumerate(operands)})["y0"]
    with np.errstate(all="ignore"):
        want = exact(*(x.astype(np.float64) for x in operands)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=bound, atol=2.0**-149 * (bound > 0))
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("kind", ["sin", "cos", "tan", "asin", "acos", "atan"])
def test_trigonometry_keeps_its_documented_error(kind):
    near_zeros = np.arange(1, 100_000) * (np.pi / 2)
    x = np.float32([*np.linspace(-1.1, 1.1, 200_001), *np.linspace(-9, 9, 100_000), *near_zeros, *edges(F32)])
    exact = getattr(np, kind.replace("a", "arc", kind.startswith("a")))
    assert_rounds_like(kind, exact, np.concatenate([x, floats_of_every_size(200_000)]), bound=3e-7)


def test_powers_keep_their_documented_error():
    special = [x.ravel() for x in np.meshgrid(*[np.float32([*edges(F32), 2, -3, 1e-40, 2**24, -1e30, 2**23 + 1])] * 2)]
    bases = floats_of_every_size(100_000), 1 + random((100_000,)) / 1000
    exponents = np.round(random((100_000,)) * 4) / 4, random((100_000,), seed=1) * 50_000
    assert_rounds_like("pow", np.power, *map(np.concatenate, zip(special, *zip(bases, exponents))), bound=1.2e-7)
    whole = np.meshgrid(np.arange(-15, 16, dtype=np.float32), np.arange(7, dtype=np.float32))
    assert_rounds_like("pow", np.power, *(x.ravel() for x in whole), bound=0)


def test_remainders_are_exact():
    assert_rounds_like("rem", np.fmod, floats_of_every_size(200_000), floats_of_every_size(200_000, 1), bound=0)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int16"])
def test_quotients_of_integers_are_exact(dtype):
    a, b = (floats_of_every_size(50_000, seed).view(dtype) for seed in range(2))
    b = b >> np.resize(np.arange(a.itemsize * 8, dtype=dtype), b.shape) | 1
    check(lambda a, b: [a / b, nn.elementwise("rem", a, b)], a, b)
