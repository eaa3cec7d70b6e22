"""A kernel's view of its thread's `tn_notes` in runtime/c/program.h, which pass from one part to the next."""

from collections.abc import Callable

from tvm import tirx

from tenon.backends.cpu.emit.code import Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.ir import dims
from tenon.ir.dims import Dim

_SHARES, _HELD = 1, 2
"""Where those fields are, in words of 32 bits."""


def share_count(frame: Frame) -> Dim:
    """How many pieces keep every thread busy. A kernel that is slower in small pieces makes no more than that."""
    shares = frame.code.convert(tirx.Cast, "int64", frame.vectors.load_whole(frame.emitter.fault, _SHARES, 1))
    return frame.code.as_dim(shares, *dims.bounds(frame.parts))


def prepare_once(frame: Frame, number: Dim, prepare: Callable[[], None]) -> None:
    """Has `prepare` fill the scratch, unless this thread last did so for the same number, perhaps in an earlier part.

    Within one launch, equal numbers must stand for equal contents.
    """
    code, vectors = frame.code, frame.vectors
    held, mark = code.view(frame.emitter.fault, _HELD, "int64"), code.keep(Register(code.dim(number + 1), "int64"))
    with code.when(code.op(tirx.NE, vectors.load_whole(held, 0, 1), mark)):
        prepare()
        vectors.store_whole(held, 0, mark, 1)
