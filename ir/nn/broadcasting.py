"""NumPy broadcasting over symbolic dims, where `n` against `m` may mean equal or either one 1."""

from collections.abc import Sequence

from tenon.errors import ModelError
from tenon.ir import dims
from tenon.ir.builder import GraphBuilder, current, emit, resolve
from tenon.ir.core import Value
from tenon.ir.dims import Dim, Expr, Shape
from tenon.ir.nn.guards import require_equal
from tenon.ir.nn.movement import Broadcast, retype
from tenon.ir.nn.values import named_if_long
from tenon.ir.types import format_shape

_PROBED_SIZES = 64


def static_broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """The common shape, if on each axis all dims are the same or a literal 1."""
    rank = max(map(len, shapes))
    result = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            return None
        result.append(sizes.pop() if sizes else 1)
    return tuple(result)


def align(values: Sequence[Value], kept: int = 0) -> list[Value]:
    """Guards and retypes values until `static_broadcast` accepts them, apart from the last `kept` axes."""

    def leading(value: Value) -> Shape:
        return value.shape[: value.rank - kept]

    if static_broadcast([leading(v) for v in values]) is not None:
        return list(values)
    message = f"shapes {' and '.join(format_shape(v.shape) for v in values)} cannot be broadcast together"
    common, exact = _common_shape([leading(v) for v in values], message)
    aligned = []
    for value in values:
        own = leading(value)
        target = [1 if d == 1 else resolve(c) for d, c in zip(own, common[len(common) - len(own) :], strict=True)]
        shape = (*target, *value.shape[len(own) :])
        aligned.append(retype(value, shape) if exact or shape == value.shape else emit(Broadcast(shape), value))
    return aligned


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape, with guards for what cannot be proved."""
    message = f"shapes {' and '.join(map(format_shape, shapes))} cannot be broadcast together"
    return tuple(resolve(d) for d in _common_shape(shapes, message)[0])


def _common_shape(shapes: Sequence[Shape], message: str) -> tuple[Shape, bool]:
    """Also says whether every symbolic dim equals the common one, so that none can be a repeated 1."""
    rank = max(map(len, shapes))
    common: list[Dim] = [1] * rank
    exact = True
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            a, b = resolve(common[axis]), resolve(dim)
            if a == b or 1 in (a, b):
                common[axis] = b if a == 1 else a
            elif isinstance(a, int) and isinstance(b, int):
                raise ModelError(message)
            elif _meant_to_be_equal(a, b):
                common[axis] = require_equal(a, b, message)
            else:
                common[axis], exact = _either(a, b, message), False
    return tuple(common), exact


def _either(a: Dim, b: Dim, message: str) -> Dim:
    a_is_one, b_is_one = dims.equal(a, 1), dims.equal(b, 1)
    require_equal(dims.choose(a_is_one, b, a), dims.choose(b_is_one, a, b), message)
    if a_is_one == 0 or b_is_one == 0:
        return a if a_is_one == 0 else b
    # The larger one, except that 1 against 0 gives 0.
    return named_if_long(dims.minimum(dims.maximum(a, b), a * b))


def _meant_to_be_equal(a: Dim, b: Dim) -> bool:
    """Whether to refuse, at run time, the case where exactly one of the two is 1."""
    if dims.equal(a, 1) == 0 and dims.equal(b, 1) == 0:
        return True
    if not isinstance(a, Expr) or not isinstance(b, Expr):
        return False
    root, symbols = current().root, dims.symbols(a, b)
    if not isinstance(root, GraphBuilder) or not set(symbols) <= set(root.graph.input_symbols):
        return False
    by_name = {s: dims.symbol(s.symbol.name) for s in symbols}
    if dims.substitute(a, by_name) == dims.substitute(b, by_name):
        return True
    # Two computed sizes, such as those of a skip connection or of a cache and its mask.
    if not dims.is_symbol(a) and not dims.is_symbol(b):
        return True
    if len(symbols) > 1:
        return False
    try:
        pairs = [[dims.substitute(d, {symbols[0]: n}) for d in (a, b)] for n in range(_PROBED_SIZES)]
    except ZeroDivisionError:
        return False
    return not any(pair.count(1) == 1 for pair in pairs)
