"""Symbolic dims: integer polynomials over symbols, floor divisions, minima, maxima and broadcasts.

Every operation returns a canonical form, and a plain `int` when no symbol is left. So `a == b` means
"provably equal", and `a != b` means only "not provably equal". A remainder is `a - b * (a // b)`, which
makes a split index cancel by itself when it is flattened again.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, TypeAlias, TypeVar

MAX_DIM = 2**31 - 1
"""The default upper bound of a symbol. Whoever binds a symbol checks its bounds."""

_PROOF_DEPTH = 4
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Symbol:
    """An unknown in `low..high`. `serial` tells apart symbols that a model gave the same name."""

    name: str
    serial: int = 0
    low: int = 0
    high: int = MAX_DIM
    limit: Dim | None = None  # a loop index stays below this

    @cached_property
    def text(self) -> str:
        plain = self.name.isascii() and self.name.isidentifier() and self.name not in ("min", "max")
        name = self.name if plain else json.dumps(self.name)
        serial = f"#{self.serial}" if self.serial else ""
        bounds = "" if (self.low, self.high) == (0, MAX_DIM) else f"{{{self.low}..{self.high}}}"
        return name + serial + bounds


@dataclass(frozen=True, eq=False)
class Apply:
    """A floor division, minimum, maximum or broadcast that does not simplify."""

    kind: Literal["floordiv", "min", "max", "broadcast"]
    left: Dim
    right: Dim

    @cached_property
    def text(self) -> str:
        if self.kind != "floordiv":
            return f"{self.kind}({self.left}, {self.right})"
        left, right = (str(d) if isinstance(d, int) or is_symbol(d) else f"({d})" for d in (self.left, self.right))
        return f"({left} // {right})"

    @cached_property
    def bounds(self) -> tuple[int, int]:
        (a, b), (c, d) = bounds(self.left), bounds(self.right)
        if self.kind == "min":
            return min(a, c), min(b, d)
        if self.kind == "max":
            return max(a, c), max(b, d)
        if self.kind == "broadcast":
            return max(min(a, c), 0), max(b, d)
        if c < 0:
            return -max(abs(a), abs(b)), max(abs(a), abs(b))
        corners = [n // max(m, 1) for n in (a, b) for m in (c, d)]
        return min(corners), max(corners)


Atom: TypeAlias = Symbol | Apply
Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class Expr:
    """A dim that depends on symbols. Build one with `symbol` and arithmetic."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.text = " + ".join(_term_text(monomial, factor) for monomial, factor in terms)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __add__(self, other: Dim) -> Dim:
        return _polynomial([*self.terms, *terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _polynomial([(m + n, a * b) for m, a in self.terms for n, b in terms(other)])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, factor in self.terms:
            a = b = factor
            for atom in monomial:
                c, d = (atom.low, atom.high) if isinstance(atom, Symbol) else atom.bounds
                corners = (a * c, a * d, b * c, b * d)
                a, b = min(corners), max(corners)
            low, high = low + a, high + b
        return low, high

    @cached_property
    def symbols(self) -> tuple[Expr, ...]:
        found: list[Expr] = []
        for monomial, _ in self.terms:
            for atom in monomial:
                found += [_wrap(atom)] if isinstance(atom, Symbol) else symbols(atom.left, atom.right)
        return tuple(dict.fromkeys(found))

    @cached_property
    def broadcasts(self) -> tuple[Expr, ...]:
        """The outermost broadcasts in it."""
        found: list[Expr] = []
        for atom in (atom for monomial, _ in self.terms for atom in monomial if isinstance(atom, Apply)):
            found += [_wrap(atom)] if atom.kind == "broadcast" else broadcasts(atom.left, atom.right)
        return tuple(dict.fromkeys(found))

    @property
    def symbol(self) -> Symbol:
        """The symbol that this dim is, where `is_symbol` holds."""
        atom = self.terms[0][0][0]
        assert isinstance(atom, Symbol) and is_symbol(self), self
        return atom


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str, serial: int = 0, low: int = 0, high: int = MAX_DIM) -> Expr:
    return _wrap(Symbol(name, serial, low, high))


def index(name: str, limit: Dim) -> Expr:
    """A loop index in `0..limit - 1`."""
    return _wrap(Symbol(name, 0, 0, max(bounds(limit)[1] - 1, 0), limit))


def is_symbol(dim: Dim) -> bool:
    match terms(dim):
        case [([Symbol()], 1)]:
            return True
    return False


def terms(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Expr) else (((), int(dim)),)


def bounds(dim: Dim) -> tuple[int, int]:
    """An interval that holds every value of the dim."""
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def fixed(dim: Dim) -> int:
    """For a dim that the caller knows to have no symbol."""
    assert isinstance(dim, int), dim
    return dim


def symbols(*dims: Dim) -> tuple[Expr, ...]:
    """The distinct symbols in the dims, in a repeatable order."""
    return tuple(dict.fromkeys(s for dim in dims if isinstance(dim, Expr) for s in dim.symbols))


def broadcasts(*dims: Dim) -> tuple[Expr, ...]:
    return tuple(dict.fromkeys(each for dim in dims if isinstance(dim, Expr) for each in dim.broadcasts))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for positive `b`."""
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _wrap(Apply("min", *sorted((a, b), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return b
    return a if is_nonnegative(a - b) else _wrap(Apply("max", *sorted((a, b), key=str)))


def broadcast(*sizes: Dim) -> Dim:
    """The one size among these that is not 1, or else 1. A guard must have shown that there are not two."""
    parts = sorted({part for size in sizes for part in broadcast_parts(size)} - {1}, key=str)
    if certain := [part for part in parts if is_never_one(part)]:
        return min(certain, key=lambda part: isinstance(part, Expr))
    return functools.reduce(lambda a, b: _wrap(Apply("broadcast", a, b)), parts) if parts else 1


def broadcast_parts(dim: Dim) -> list[Dim]:
    """The sizes that a dim is the broadcast of, or else the dim alone."""
    match terms(dim):
        case [([Apply("broadcast", left, right)], 1)]:
            return [*broadcast_parts(left), *broadcast_parts(right)]
    return [dim]


def is_never_one(dim: Dim) -> bool:
    """Whether that can be proved, from its bounds or because it is a multiple."""
    return equal(dim, 1) == 0 or math.gcd(*(factor for _, factor in terms(dim))) > 1


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def less(a: Dim, b: Dim) -> Dim:
    """1 where `a < b`, else 0."""
    return clamp(b - a, 0, 1)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where `a == b`, else 0."""
    return 1 - less(a, b) - less(b, a)


def choose(flag: Dim, a: Dim, b: Dim) -> Dim:
    """`a` where the flag is 1, `b` where it is 0."""
    return b + flag * (a - b)


def coefficient(dim: Dim, of: Expr) -> Dim | None:
    """How much the dim grows when the symbol grows by one, or None if it is not linear in it."""
    if of not in symbols(dim):
        return 0
    slope = []
    for monomial, factor in terms(dim):
        others = tuple(atom for atom in monomial if atom.text != of.text)
        if len(monomial) - len(others) > 1 or any(of in _wrap(atom).symbols for atom in others):
            return None
        if len(others) < len(monomial):
            slope.append((others, factor))
    return _polynomial(slope)


class Algebra(Protocol[_T]):
    """A reading of dims in some other language, for `fold`."""

    def constant(self, value: int) -> _T: ...
    def symbol(self, symbol: Expr) -> _T: ...
    def add(self, a: _T, b: _T) -> _T: ...
    def multiply(self, a: _T, b: _T) -> _T: ...
    def apply(self, atom: Apply) -> _T:
        """Reads a division, minimum or maximum, calling `fold` on its two sides."""


def fold(dim: Dim, algebra: Algebra[_T]) -> _T:
    total = None
    for monomial, factor in terms(dim):
        parts = [_fold_atom(atom, algebra) for atom in monomial]
        if factor != 1 or not parts:
            parts.append(algebra.constant(factor))
        term = parts[0]
        for part in parts[1:]:
            term = algebra.multiply(term, part)
        total = term if total is None else algebra.add(total, term)
    assert total is not None
    return total


def _fold_atom(atom: Atom, algebra: Algebra[_T]) -> _T:
    if isinstance(atom, Symbol):
        return algebra.symbol(_wrap(atom))
    if atom.kind != "broadcast":
        return algebra.apply(atom)
    # The largest, unless one is 0.
    parts = broadcast_parts(_wrap(atom))
    largest = functools.reduce(lambda a, b: _wrap(Apply("max", a, b)), parts)
    least = functools.reduce(lambda a, b: _wrap(Apply("min", a, b)), parts)
    return algebra.multiply(fold(largest, algebra), algebra.apply(Apply("min", least, 1)))


def substitute(dim: Dim, values: Mapping[Expr, Dim]) -> Dim:
    """Replaces symbols and broadcasts, all at once. Raises ZeroDivisionError if a divisor becomes 0."""
    if not isinstance(dim, Expr) or not any(each in values for each in (*dim.symbols, *dim.broadcasts)):
        return dim

    def replace(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values.get(whole := _wrap(atom), whole)
        if atom.kind == "broadcast" and (whole := _wrap(atom)) in values:
            return values[whole]
        return _APPLY[atom.kind](substitute(atom.left, values), substitute(atom.right, values))

    return _polynomial(t for monomial, factor in dim.terms for t in terms(product(map(replace, monomial)) * factor))


def is_nonnegative(dim: Dim, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `dim >= 0` can be proved."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    for monomial, factor in terms(dim):
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Apply):
            continue
        rest = dim - _wrap(atom) * factor
        if atom.kind != "floordiv":
            cases = (is_nonnegative(rest + side * factor, depth - 1) for side in (atom.left, atom.right))
            return all(cases) if atom.kind == "broadcast" or (atom.kind == "min") == (factor > 0) else any(cases)
        if isinstance(k := atom.right, int):
            # k * (x // k) lies in x - k + 1..x, and a multiple of k above -k is not negative.
            least = atom.left - (k - 1) if factor > 0 else atom.left
            return is_nonnegative(rest * k + least * factor + (k - 1), depth - 1)
    worst = {}
    for s in symbols(dim):
        slope = coefficient(dim, s)
        if s.symbol.limit is not None and slope is not None and bounds(slope)[1] <= 0:
            worst[s] = s.symbol.limit - 1
    return bool(worst) and is_nonnegative(substitute(dim, worst), depth - 1)


def _wrap(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def _term_text(monomial: Monomial, factor: int) -> str:
    return " * ".join(([str(factor)] if factor != 1 or not monomial else []) + [atom.text for atom in monomial])


def _polynomial(raw: Iterable[Term]) -> Dim:
    """Collects like terms, and orders them by degree and then by text."""
    collected: dict[tuple[str, ...], Term] = {}
    for monomial, factor in raw:
        if len(monomial) > 1:
            monomial = tuple(sorted(monomial, key=lambda atom: atom.text))
        key = tuple(atom.text for atom in monomial)
        collected[key] = (monomial, factor + collected[key][1] if key in collected else factor)
    kept = tuple(collected[key] for key in sorted(collected, key=lambda k: (-len(k), k)) if collected[key][1])
    if not kept:
        return 0
    return Expr(kept) if kept[0][0] else kept[0][1]


def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        quotient, rest = _long_division(a, b)
        if rest == 0 or _is_within(rest, b):
            return quotient
        return quotient + _wrap(Apply("floordiv", rest, b)) if len(b.terms) == 1 else _wrap(Apply("floordiv", a, b))
    if not isinstance(a, Expr):
        return a // b
    if b <= 0:
        return _floordiv(-a, -b) if b else 1 // b
    quotient = _polynomial((m, factor // b) for m, factor in a.terms if factor % b == 0 or not m)
    return quotient + _divide_remainder(a - quotient * b, b)


def _divide_remainder(a: Dim, b: int) -> Dim:
    """`a // b`, where no term of `a` is a multiple of `b`."""
    low, high = bounds(a)
    if low // b == high // b:
        return low // b
    if _is_within(a, b):
        return 0
    # (g * x + y) // (g * k) -> x // k, for y in 0..g - 1
    for g in sorted({math.gcd(factor, b) for m, factor in terms(a) if m} - {1}, reverse=True):
        coarse = _polynomial((m, factor // g) for m, factor in terms(a) if factor % g == 0 or not m)
        if _is_within(a - coarse * g, g):
            return coarse // (b // g)
    # (x // k + c) // b -> (x + c * k) // (k * b)
    match [term for term in terms(a) if term[0]]:
        case [([Apply("floordiv", x, int(k)) as inner], 1)]:
            return (x + (a - _wrap(inner)) * k) // (k * b)
    return _wrap(Apply("floordiv", a, b))


def _long_division(a: Dim, b: Expr) -> tuple[Dim, Dim]:
    """A quotient and rest with `a == quotient * b + rest`, taking out what `b`'s leading term divides."""
    lead, lead_factor = b.terms[0]
    quotient: Dim = 0
    for _ in range(4 * len(terms(a))):
        for monomial, factor in terms(a):
            others = _without(monomial, lead)
            if others is not None and factor % lead_factor == 0:
                step = _polynomial([(others, factor // lead_factor)])
                quotient, a = quotient + step, a - step * b
                break
        else:
            break
    return quotient, a


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in divisor:
        position = next((i for i, other in enumerate(left) if other.text == atom.text), None)
        if position is None:
            return None
        del left[position]
    return tuple(left)


def _is_within(dim: Dim, limit: Dim) -> bool:
    return is_nonnegative(dim) and is_nonnegative(limit - 1 - dim)


_APPLY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


TYPICAL = 128
"""What a dynamic dim is taken to be, for choices that affect only speed."""


def guess(dim: Dim, symbol: int = TYPICAL) -> int:
    """The dim with every symbol at one value, and at least 1."""
    try:
        return max(bounds(substitute(dim, dict.fromkeys(symbols(dim), symbol)))[0], 1)
    except ZeroDivisionError:
        return symbol
