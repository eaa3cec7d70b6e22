"""Python's operators on values. `==` is left alone, since values are keys of dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenon.ir.core import Value


def _operator(kind: str, swapped: bool = False) -> Callable[..., Value]:
    def method(*operands: Any) -> Value:
        from tenon.ir.nn.elementwise import elementwise  # `nn` is built on the core, so this import waits

        return elementwise(kind, *(operands[::-1] if swapped else operands))

    return method


class Operators:
    """Each operator builds an `nn` op. On integers, `/` rounds toward zero."""

    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __neg__, __invert__ = _operator("neg"), _operator("not")
