"""Non-maximum suppression: each box, in order of score, is compared with vectors of the boxes kept so far.

The limit is often reached early, so only the best few boxes are sorted, and more whenever those run out.
"""

from __future__ import annotations

import math

from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.schedules.procedures.sorting import Sorter
from tenon.backends.expressions import indices, ordering
from tenon.ir import dims, nn
from tenon.ir.core import Value
from tenon.ir.dims import Dim

_FIRST_SORTED, _GROWTH = 2, 8
"""How many boxes are sorted at first for each that may be kept, and how many times more in each later round."""


def suppress(frame: Frame, op: nn.Suppress, boxes: Value, scores: Value, overlap: Value, *least: Value) -> Dim:
    code, vectors, (batch, classes, count) = frame.code, frame.vectors, scores.shape
    sorter, kept = Sorter(frame, scores.dtype, count), _Kept(frame, boxes, op.limit)
    threshold, floor = frame.read(overlap, []), [frame.read(x, []) for x in least]
    start, end = frame.share(rows := batch * classes)
    with code.loop(end, start, limit=rows) as row:
        image, kind = (code.let(n) for n in indices.unflatten(row, [batch, classes]))
        sorter.load(lambda n: frame.emitter.apply(ordering.score_key, frame.read(scores, [image, kind, n]), *floor))
        vectors.sweep(
            op.limit, [frame.lanes], lambda n: frame.store(row * op.limit + n, code.constant(op.NO_BOX, "int64"))
        )
        kept.clear()
        seen, wanted = code.counter(), code.counter(dims.minimum(_FIRST_SORTED * op.limit, count))

        def goes_on(until: Register) -> Register:
            has_room = tirx.LT(kept.count.value.expr, code.dim(op.limit))
            return Register(tirx.And(tirx.LT(seen.value.expr, until.expr), has_room), "bool")

        with code.repeat_while(goes_on(wanted.value)):
            first, found = sorter.sort(asked := code.as_dim(wanted.value), sorter.limits.max - 1)
            with code.repeat_while(goes_on(vectors.value(found))):
                place = vectors.load(sorter.places, first + code.as_dim(seen.value))
                edges = [frame.read(boxes, [image, code.as_dim(place), n]) for n in range(4)]
                with code.when(kept.is_clear_of(edges, threshold)):
                    frame.store(row * op.limit + code.as_dim(kept.count.value), place)
                    kept.append(edges)
                seen.update(tirx.Add, 1)
            wanted.set(code.select(code.less(found, asked), 0, vectors.value(dims.minimum(_GROWTH * asked, count))))
    return rows * (32 * count + 4 * op.limit * op.limit)


class _Kept:
    """An array for each edge. A vector of NaN follows the last box, and overlaps nothing."""

    def __init__(self, frame: Frame, boxes: Value, limit: Dim) -> None:
        self.frame, self.code, self.vectors, self.lanes = frame, frame.code, frame.vectors, frame.lanes
        self.edges = [frame.scratch(boxes.dtype.name, limit + frame.lanes) for _ in range(4)]
        self.count = self.code.counter()

    def clear(self) -> None:
        self.count.set(self.vectors.value(0))
        self._end_at(0)

    def append(self, box: list[Register]) -> None:
        slot = self.code.as_dim(self.count.value)
        for memory, edge in zip(self.edges, box, strict=True):
            self.vectors.store(memory, slot, edge)
        self._end_at(slot + 1)
        self.count.update(tirx.Add, 1)

    def _end_at(self, slot: Dim) -> None:
        for memory in self.edges:
            self.vectors.store_whole(memory, slot, self.code.constant(math.nan, memory.dtype), self.lanes)

    def is_clear_of(self, box: list[Register], threshold: Register) -> Register:
        code = self.code
        position, is_clear = code.counter(), code.variable(code.constant(True, "bool"))
        has_more = tirx.LT(position.value.expr, self.count.value.expr)
        with code.repeat_while(Register(tirx.And(has_more, is_clear.value.expr), "bool")):
            others = [self.vectors.load_whole(memory, code.as_dim(position.value), self.lanes) for memory in self.edges]
            hits = self.frame.emitter.apply(ordering.overlaps, threshold, *box, *others)
            is_clear.set(code.op(tirx.Not, code.any(hits)))
            position.update(tirx.Add, self.lanes)
        return is_clear.value
