"""The schedule that transforms float weights for Winograd's algorithm. It runs when a module is loaded."""

import math
from collections.abc import Sequence

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.cpu.schedules.winograd import separable
from tenon.backends.expressions import indices
from tenon.backends.expressions.algorithm import Algorithm, TeTensor
from tenon.backends.expressions.rules import rule
from tenon.ir.core import Value
from tenon.ir.dims import Dim
from tenon.ir.weights.winograd import WinogradTransform


@rule(WinogradTransform)
def _written_by_the_schedule(a: Algorithm, op: WinogradTransform, y: Value, direct: Value) -> TeTensor:
    return a.placeholder(y.shape, y.dtype.name)


def schedule(frame: Frame, op: WinogradTransform) -> Dim:
    """The work is given as 0, since threads do not share it."""
    (direct,) = frame.algorithm.block.args
    layout = op.layout
    plane = op.shape[1] * op.width
    with frame.flushing(), frame.code.loop(layout.direct.packed_shape[1]) as panel:

        def transform(place: Dim) -> None:
            def read(tap: Sequence[Dim]) -> Register:
                return frame.read(direct, [0, panel, *tap, *indices.unflatten(place, [op.shape[1], op.width])])

            def write(point: Sequence[Dim], value: Register) -> None:
                number = panel * math.prod(layout.spans) + indices.flatten(point, layout.spans)
                frame.vectors.store(frame.result, number * plane + place, value)

            separable(frame, "G", layout.matrices, "float32", read, write)

        frame.vectors.sweep(plane, [2 * frame.lanes], transform)
    return 0
