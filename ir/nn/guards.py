"""Requirements on dims. Each is proved, refuted, built into the graph's inputs, or checked at run time."""

from tenon.errors import ModelError
from tenon.ir import dims
from tenon.ir.builder import Builder, current, resolve
from tenon.ir.dims import Dim
from tenon.ir.nn.values import Guard


def require_equal(a: Dim, b: Dim, message: str) -> Dim:
    """Returns the simpler of the two. Dims read before this call may need `resolve` after it."""
    a, b = resolve(a), resolve(b)
    if a == b:
        return a
    if dims.is_nonnegative(a - b - 1) or dims.is_nonnegative(b - a - 1):
        raise ModelError(f"{message} (got {a} and {b})")
    if current().unify(a, b):
        return resolve(a)
    _guard(Guard("eq", a, b, message))
    return min(a, b, key=lambda dim: (len(dims.symbols(dim)), len(str(dim))))


def require_at_most(a: Dim, b: Dim, message: str) -> None:
    a, b = resolve(a), resolve(b)
    if dims.is_nonnegative(a - b - 1):
        raise ModelError(f"{message} (got {a} and {b})")
    _guard(Guard("le", a, b, message))


def _guard(guard: Guard) -> None:
    fact = Guard(guard.relation, 0, guard.right - guard.left, "")
    builder: Builder | None = current()
    while builder is not None and fact not in builder.facts:
        builder = builder.parent
    if builder is None and not guard.is_proved:
        current().facts.add(fact)
        current().emit(guard, [])
