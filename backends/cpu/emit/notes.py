"""A kernel's view of its thread's `tn_notes` in runtime/c/program.h, which pass from one part to the next."""

from collections.abc import Callable

from tvm import tirx

from tenon.backends.cpu.emit.code import Memory, Register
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
    with frame.code.when(lacks(frame, number)):
        prepare()
        hold(frame, number)


def lacks(frame: Frame, number: Dim) -> Register:
    """Whether this is not the number that the thread last gave to `hold` in this launch."""
    return frame.code.op(tirx.NE, frame.vectors.load_whole(_held(frame), 0, 1), _mark(frame, number))


def hold(frame: Frame, number: Dim) -> None:
    frame.vectors.store_whole(_held(frame), 0, _mark(frame, number), 1)


def _held(frame: Frame) -> Memory:
    return frame.code.view(frame.emitter.fault, _HELD, "int64")


def _mark(frame: Frame, number: Dim) -> Register:
    """The field starts as 0, which stands for none."""
    return Register(frame.code.dim(number + 1), "int64")
