"""Finds the first elements of a row in sorted order, in linear time whatever the row holds.

turn the row into integer keys
bound the last key that is wanted, from the least keys of interleaved groups
copy the keys within that bound, with their places
sort those: a few by counting what precedes each, and more by radix
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from tvm import tirx

from tenon.backends.cpu.emit.code import Memory, Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.expressions import indices, ordering
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim
from tenon.ir.types import DType

_FEW = 96
"""Up to this many keys, comparing all pairs is faster than clearing and summing buckets."""
_RANKING_EFFORT = 16
"""At most this many comparisons, for each element of the row, go into a bound."""
_DIGIT_BITS = 8
_BUCKETS = 1 << _DIGIT_BITS


def argsort(frame: Frame, op: nn.ArgSort, x: Value) -> Dim:
    code, length, count = frame.code, x.shape[-1], frame.result_type.shape[-1]
    sorter, key = Sorter(frame, x.dtype, length), functools.partial(ordering.sort_key, descending=op.descending)
    start, end = frame.share(rows := dims.product(x.shape[:-1]))
    with code.loop(end, start, limit=rows) as row:
        index = indices.unflatten(row, x.shape[:-1])
        sorter.load(lambda n: frame.emitter.apply(key, frame.read(x, [*index, n])))
        first, _ = sorter.sort(count, sorter.limits.max)
        frame.vectors.sweep(
            count, [frame.lanes], lambda n: frame.store(row * count + n, frame.vectors.load(sorter.places, first + n))
        )
    return 32 * x.type.size + 256 * rows * count


class Sorter:
    """`keys` and `places` have two halves, and each step of a sort moves them from one to the other."""

    def __init__(self, frame: Frame, dtype: DType, length: Dim) -> None:
        self.frame, self.code, self.vectors, self.lanes = frame, frame.code, frame.vectors, frame.lanes
        self.limits = np.iinfo(ordering.key_type(dtype))
        self.dtype, self.length, self.half = self.limits.dtype.name, length, length + frame.lanes
        self.row = frame.scratch(self.dtype, self.half)
        self.keys, self.places = (frame.scratch(kind, 2 * self.half) for kind in (self.dtype, "int64"))

    def load(self, key: Callable[[Dim], Register]) -> None:
        self.vectors.sweep(self.length, [self.lanes], lambda n: self.vectors.store(self.row, n, key(n)))

    def sort(self, count: Dim, highest: int) -> tuple[Dim, Dim]:
        """Sorts the first `count` keys, of those up to the highest. Gives their start in `places`, and their number."""
        code, first = self.code, self.code.counter(self.half)
        bound = code.variable(code.constant(highest, self.dtype))
        groups = code.let(dims.ceildiv(dims.maximum(2 * count, 1), self.lanes)) * self.lanes
        if count != self.length:
            with code.when(code.less(2 * groups - 1, self.length)):
                bound.update(tirx.Min, self._bound(count, groups))
        found = self._copy_within(bound.value, count)
        code.branch(
            code.less(_FEW, found), lambda: first.set(self._sort_by_radix(found)), lambda: self._sort_by_rank(found)
        )
        return code.as_dim(first.value), code.let(dims.minimum(found, count))

    def _vector(self, memory: Memory, number: Dim) -> Register:
        return self.vectors.load_whole(memory, number * self.lanes, self.lanes)

    def _bound(self, count: Dim, groups: Dim) -> Register:
        """The highest of the groups' least keys that has fewer than `count` below it, so `count` are no higher."""
        code, vectors, lanes, steps = self.code, self.vectors, self.lanes, groups // self.lanes
        with code.loop(steps) as step:
            least = code.variable(self._vector(self.row, step), lanes)
            with code.loop(code.let(self.length // groups), 1) as turn:
                least.update(tirx.Min, self._vector(self.row, turn * steps + step))
            vectors.store_whole(self.keys, step * lanes, least.value, lanes)
        # One above the lowest, since `_copy_within` lowers it by one.
        bound = code.variable(code.constant(self.limits.min + 1, self.dtype), lanes)
        ranked = code.let(dims.minimum(groups, _RANKING_EFFORT * self.length // groups))  # Fewer only loosen it.
        with code.loop(steps) as step:
            own, below = self._vector(self.keys, step), code.variable(code.constant(0, self.dtype), lanes)
            with code.loop(ranked) as other:
                below.update(tirx.Add, self._number(code.op(tirx.LT, vectors.load(self.keys, other), own)))
            enough = self._number(vectors.value(dims.minimum(count, ranked + 1)))
            bound.update(tirx.Max, code.select(code.op(tirx.LT, below.value, enough), own, bound.value))
        return code.across("smax", bound.value)

    def _number(self, x: Register) -> Register:
        return self.code.convert(tirx.Cast, self.dtype, x)

    def _copy_within(self, bound: Register, count: Dim) -> Dim:
        """Gives how many it copied. Once it has `count`, later keys that only equal the bound are not needed."""
        code, vectors, lanes = self.code, self.vectors, self.lanes
        found, limit = code.counter(), code.variable(bound)
        with (
            code.loop(dims.ceildiv(self.length, lanes)) as step,
            code.when(code.any(code.op(tirx.LE, self._vector(self.row, step), limit.value))),
        ):
            with code.loop(dims.minimum(self.length - step * lanes, lanes)) as lane:
                key, slot = vectors.load(self.row, step * lanes + lane), code.as_dim(found.value)
                vectors.store(self.keys, slot, key)
                vectors.store(self.places, slot, vectors.value(step * lanes + lane))
                found.update(tirx.Add, code.convert(tirx.Cast, "int64", code.op(tirx.LE, key, limit.value)))
            limit.set(code.select(code.less(code.as_dim(found.value), count), bound, code.op(tirx.Sub, bound, 1)))
        return code.as_dim(found.value, high=dims.bounds(self.length)[1])

    def _sort_by_rank(self, count: Dim) -> None:
        """Into the second half."""
        code, vectors, lanes = self.code, self.vectors, self.lanes
        ranks = code.allocate(self.dtype, _FEW + lanes)
        with code.loop(dims.ceildiv(count, lanes)) as step:
            own, rank = self._vector(self.keys, step), code.variable(code.constant(0, self.dtype), lanes)
            with vectors.vector(lanes) as lane:
                own_place = self._number(vectors.value(step * lanes + lane))
            with code.loop(count) as other:
                key, is_earlier = (
                    vectors.load(self.keys, other),
                    code.op(tirx.LT, self._number(vectors.value(other)), own_place),
                )
                wins_tie = code.op(tirx.And, code.op(tirx.EQ, key, own), is_earlier)
                rank.update(tirx.Add, self._number(code.op(tirx.Or, code.op(tirx.LT, key, own), wins_tie)))
            vectors.store_whole(ranks, step * lanes, rank.value, lanes)
        with code.loop(count) as n:
            slot = code.as_dim(code.convert(tirx.Cast, "int64", vectors.load(ranks, n)))
            vectors.store(self.places, self.half + slot, vectors.load(self.places, n))

    def _sort_by_radix(self, count: Dim) -> Register:
        """By each digit of the keys' distances from the least, as far as any has one. Gives the half's start."""
        code, vectors, unsigned = self.code, self.vectors, f"u{self.dtype}"
        least, most = (code.variable(vectors.load(self.keys, 0)) for _ in range(2))
        with code.loop(count) as n:
            least.update(tirx.Min, key := vectors.load(self.keys, n))
            most.update(tirx.Max, key)

        def distance(key: Register) -> Register:
            return code.convert(tirx.reinterpret, unsigned, code.op(tirx.Sub, key, least.value))

        span, shift = code.variable(distance(most.value)), code.variable(code.constant(0, unsigned))
        buckets, current = code.allocate("int64", _BUCKETS), code.counter()

        def take_slot(key: Register) -> Dim:
            digit = code.op(tirx.BitwiseAnd, code.op(tirx.RShift, distance(key), shift.value), _BUCKETS - 1)
            slot = vectors.load(buckets, bucket := code.as_dim(code.convert(tirx.Cast, "int64", digit)))
            vectors.store(buckets, bucket, vectors.value((taken := code.as_dim(slot)) + 1))
            return taken

        with code.repeat_while(Register(tirx.NE(span.value.expr, code.constant(0, unsigned).expr), "bool")):
            source = code.as_dim(current.value)
            vectors.sweep(_BUCKETS, [self.lanes], lambda n: vectors.store(buckets, n, code.constant(0, "int64")))
            with code.loop(count) as n:
                take_slot(vectors.load(self.keys, source + n))
            current.set(vectors.value(self.half - source))
            following = code.variable(current.value)
            with code.loop(_BUCKETS) as bucket:
                size = vectors.load(buckets, bucket)
                vectors.store(buckets, bucket, following.value)
                following.update(tirx.Add, size)
            with code.loop(count) as n:
                slot = take_slot(key := vectors.load(self.keys, source + n))
                vectors.store(self.keys, slot, key)
                vectors.store(self.places, slot, vectors.load(self.places, source + n))
            span.update(tirx.RShift, _DIGIT_BITS)
            shift.update(tirx.Add, _DIGIT_BITS)
        return current.value
