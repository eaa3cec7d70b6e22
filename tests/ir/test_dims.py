"""The dim algebra, against the same arithmetic on plain integers."""

import operator
import random

import pytest

from tenon.ir import dims
from tenon.ir.text.dim_parser import parse_dims

N, M = dims.symbol("n"), dims.symbol("m")
SIGNED, SMALL = dims.symbol("signed", 0, -9, 9), dims.symbol("odd name", 2, 1, 6)
ROW, COLUMN, LANE = dims.index("row", N), dims.index("column", M + 1), dims.index("lane", 4)
SIZES = [N, M, SIGNED, SMALL]
INDICES = [ROW, COLUMN, LANE]

ON_INTEGERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ON_DIMS = ON_INTEGERS | {"min": dims.minimum, "max": dims.maximum, "<": dims.less, "==": dims.equal}
ON_INTEGERS |= {"min": min, "max": max, "<": lambda a, b: int(a < b), "==": lambda a, b: int(a == b)}
SEEDS = range(8)


def random_tree(rng, leaves, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves) if rng.random() < 0.7 else rng.randint(-6, 12)
    kind = rng.choice(["+", "+", "-", "*", "*", "//", "//", "%", "min", "max", "<", "=="])
    by_constant = kind in ("*", "//", "%") and rng.random() < 0.6
    right = rng.choice([2, 3, 4, 6, 8, -2, -3]) if by_constant else random_tree(rng, leaves, depth - 1)
    return kind, random_tree(rng, leaves, depth - 1), right


def evaluate(tree, table, point):
    if isinstance(tree, tuple):
        return table[tree[0]](evaluate(tree[1], table, point), evaluate(tree[2], table, point))
    return point.get(tree, tree)


def random_point(rng, with_indices):
    n, m = (rng.choice([0, 1, 2, 3, rng.randrange(40), dims.MAX_DIM]) for _ in range(2))
    point = {N: n, M: m, SIGNED: rng.randint(-9, 9), SMALL: rng.randint(1, 6)}
    if with_indices:
        point[N] = n = max(n, 1)
        for index, limit in ((ROW, n), (COLUMN, m + 1), (LANE, 4)):
            point[index] = rng.choice([0, limit - 1, rng.randrange(limit)])
    return point


def samples(seed, count=200, with_indices=True):
    """Random dims, each with points and its true value there. Points that divide by zero are left out."""
    rng = random.Random(seed)
    for _ in range(count):
        indexed = with_indices and rng.random() < 0.5
        tree = random_tree(rng, SIZES + INDICES * indexed)
        values = []
        for point in (random_point(rng, indexed) for _ in range(6)):
            try:
                values.append((point, evaluate(tree, ON_INTEGERS, point)))
            except ZeroDivisionError:
                continue
        if values:
            yield evaluate(tree, ON_DIMS, {}), values


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dim_has_the_value_bounds_and_sign_of_its_arithmetic(seed):
    for dim, values in samples(seed):
        low, high = dims.bounds(dim)
        for point, value in values:
            assert dims.substitute(dim, point) == value, (dim, point)
            assert low <= value <= high, (dim, point)
            assert value >= 0 or not dims.is_nonnegative(dim), (dim, point)
            assert value <= 0 or not dims.is_nonnegative(-dim), (dim, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_in_two_steps_gives_the_same_value(seed):
    for dim, values in samples(seed, 80):
        for point, value in values:
            items = list(point.items())
            assert dims.substitute(dims.substitute(dim, dict(items[::2])), dict(items[1::2])) == value, (dim, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_coefficient_is_the_growth_for_each_step(seed):
    linear = 0
    for dim, values in samples(seed, 80, with_indices=False):
        if (slope := dims.coefficient(dim, SIGNED)) is None:
            continue
        linear += slope != 0
        for point, value in values:
            at_zero = dims.substitute(dim, point | {SIGNED: 0})
            assert value == at_zero + dims.substitute(slope, point) * point[SIGNED], (dim, point)
    assert linear


@pytest.mark.parametrize("seed", SEEDS)
def test_the_text_of_a_dim_reads_back_as_the_same_dim(seed):
    for dim, _ in samples(seed, with_indices=False):
        assert parse_dims(str(dim)) == [dim]


@pytest.mark.parametrize("seed", range(2))
def test_ring_laws_hold_as_equalities(seed):
    found = [dim for dim, _ in samples(seed, 90)]
    for a, b, c in zip(found, found[1:], found[2:]):
        assert a + b == b + a and hash(a * b) == hash(b * a)
        assert a * (b + c) == a * b + a * c
        assert type(a - a) is int and a - a == 0
        assert (a * 6) // 3 == a * 2


@pytest.mark.parametrize("seed", range(4))
def test_split_and_flattened_indices_keep_their_values(seed):
    rng = random.Random(seed)
    for _ in range(60):
        flat = ("+", ("*", ("+", ("*", ROW, ("+", M, 1)), COLUMN), 4), ("+", LANE, rng.randint(-5, 5)))
        divisors = [2, 4, 8, 12, ("+", M, 1), ("*", ("+", M, 1), 4), N, SMALL]
        tree = (rng.choice(["//", "%"]), (rng.choice(["//", "%"]), flat, rng.choice(divisors)), rng.choice(divisors))
        dim = evaluate(tree, ON_DIMS, {})
        for point in (random_point(rng, True) for _ in range(6)):
            assert dims.substitute(dim, point) == evaluate(tree, ON_INTEGERS, point), (tree, point)


@pytest.mark.parametrize(
    ("dim", "simplest"),
    [
        ((N * M * 12) // (M * 4), N * 3),
        ((N * 2 + 1) // 2, N),
        (N // 2 // 3, N // 6),
        (N // 4 * 4 + N % 4, N),
        ((N * 4 + LANE) // 8, N // 2),
        ((N * 4 + LANE) % 4, LANE),
        ((M * N + ROW) // N, M),
        (dims.minimum(N, N + M), N),
        (dims.maximum(dims.minimum(N, 512), N), N),
        (dims.less(ROW, N), 1),
        (dims.equal(N, -1), 0),
    ],
    ids=str,
)
def test_simplifies(dim, simplest):
    assert dim == simplest


def test_symbols_differ_by_serial_and_bounds():
    assert len({N, dims.symbol("n"), dims.symbol("n", 1), dims.symbol("n", 0, 1), dims.symbol("n#1")}) == 4


def test_a_zero_divisor_raises():
    with pytest.raises(ZeroDivisionError):
        dims.substitute(N // M, {M: 0})
