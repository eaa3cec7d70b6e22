"""The schedule for convolutions whose groups each have one vector of outputs at most.

A register tile would need a broadcast for each multiply-add. Here one broadcast serves every tap along a line:

for each line of outputs:    shared among threads
    for each strip of neighbouring outputs, and each group, or as many as fill a vector:
        for each line of the window, and each of the group's inputs:
            update every total in the strip
        apply the fused ops, and store the strip
"""

from __future__ import annotations

import itertools
from contextlib import ExitStack

from tvm import tirx

from tenon.backends.cpu.emit.code import Register, Variable
from tenon.backends.cpu.matmul.product import Product
from tenon.backends.cpu.matmul.tiling import typical
from tenon.backends.expressions import indices
from tenon.ir import dims, nn
from tenon.ir.dims import Dim
from tenon.ir.types import F32

_MOST_TAPS = 7
_SHORTEST_STRIP, _LONGEST_STRIP = 6, 12


def fits(product: Product) -> bool:
    op, lanes = product.node.op, product.frame.lanes
    if not isinstance(op, nn.Conv) or not op.channels_last or product.packing is None or lanes == 1:
        return False
    is_plain = all(arg.dtype == F32 for arg in product.frame.algorithm.block.args) and product.dtype == F32
    is_narrow = product.packing.width == lanes >= typical(product.columns)
    is_long = typical(product.shape[-3]) >= _SHORTEST_STRIP
    return is_plain and is_narrow and is_long and op.strides[-1] < typical(product.depth_shape[-2]) <= _MOST_TAPS


def write(product: Product) -> None:
    _Strips(product).write()


class _Strips:
    def __init__(self, product: Product) -> None:
        self.product, self.frame, self.code, self.vectors = product, product.frame, product.code, product.vectors
        self.taps, self.columns = typical(product.depth_shape[-2]), typical(product.columns)
        self.groups, lanes = typical(product.shape[-2]), self.frame.lanes
        fills = lanes % self.columns == 0 and self.groups * self.columns % lanes == 0
        self.together = lanes // self.columns if fills else 1
        self.width = self.together * self.columns

    def write(self) -> None:
        frame, code, (*lines, outputs, _, _) = self.frame, self.code, self.product.shape
        fitting = min(frame.target.registers - self.taps - 2, _LONGEST_STRIP)
        longest = frame.knobs.pick("strip", fitting, range(4, fitting), lambda n: 1 + 4 / n**2)
        length = -(-outputs // -(-outputs // longest)) if isinstance(outputs, int) else longest
        start, end = frame.share(pieces := dims.product(lines))
        with code.loop(end, start, limit=pieces) as piece:
            line, done = [code.let(n) for n in indices.unflatten(piece, lines)], outputs // length * length
            with code.loop(outputs // length) as number:
                self.strip(line, number * length, length)
            if not isinstance(rest := outputs - done, int):
                with code.loop(outputs, done) as first:
                    self.strip(line, first, 1)
            elif rest:
                self.strip(line, done, rest)

    def strip(self, line: list[Dim], first: Dim, count: int) -> None:
        code, vectors, contraction, lanes = self.code, self.vectors, self.product.contraction, self.frame.lanes
        sums = code.allocate(self.product.computed, count * lanes)
        with code.loop(self.groups // self.together) as number, vectors.vector(self.width) as lane:
            place = [number * self.together + lane // self.columns, lane % self.columns]
            totals = self.totals([[*line, first + n, *place] for n in range(count)], number * self.together)
            for n, total in enumerate(totals):
                vectors.store_whole(sums, n * lanes, total.value, lanes)
            with code.loop(count) as row:
                at = contraction.to_result([*line, first + row, *place])
                self.frame.finish(contraction.node, contraction.stage, at, vectors.load(sums, row * lanes + lane))

    def totals(self, rows: list[list[Dim]], group: Dim) -> list[Variable]:
        product, code, op = self.product, self.code, self.product.node.op
        assert isinstance(op, nn.Conv)
        totals = [code.variable(code.constant(0, product.computed), self.frame.lanes) for _ in rows]
        # In the order of the inputs, so that each is loaded once and soon dead.
        steps = itertools.product(range(len(rows)), range(self.taps))
        ordered = sorted(steps, key=lambda step: step[0] * op.strides[-1] + step[1] * op.dilations[-1])
        with self.frame.flushing(), ExitStack() as loops:
            extents = (*product.depth_shape[:-2], product.depth_shape[-1])
            *outer, channel = (loops.enter_context(code.loop(self.frame.rolled(n))) for n in extents)
            depths = [[*outer, tap, channel] for tap in range(self.taps)]
            weights = [self.weights(group, indices.flatten(depth, product.depth_shape)) for depth in depths]
            for n, tap in ordered:
                totals[n].set(code.multiply_add(product.left(rows[n], depths[tap]), weights[tap], totals[n].value))
        return totals

    def weights(self, group: Dim, step: Dim) -> Register:
        """One step of the depth, from the panel of each group in the vector."""
        packed, lanes = self.product.packed, self.frame.lanes
        assert packed is not None
        starts = [((group + n) * self.product.depth + step) * lanes for n in range(self.together)]
        parts = [self.vectors.load_whole(packed, start, lanes // self.together) for start in starts]
        joined = tirx.Shuffle([part.expr for part in parts], list(range(lanes)))
        return self.code.keep(Register(joined, packed.dtype, lanes)) if parts[1:] else parts[0]
