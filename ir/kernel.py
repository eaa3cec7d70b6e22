"""The `kernel` dialect: one region for each group of `nn` ops that is compiled as one function."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from tenon.ir import dims, nn
from tenon.ir.choices import Variant
from tenon.ir.core import Block, Node, Op
from tenon.ir.dims import Dim, Expr
from tenon.ir.types import Array, TensorType

_KEY_DIGITS = 16


@dataclass(frozen=True)
class Fused(Op):
    """Computes its region's one result from its operands, which are the region's arguments.

    The region sees no outer value, but does see outer symbols. `family` says which kind of schedule fits it.
    The result may share its memory with an operand whose position is in `in_place`. `variants` holds tuned
    parameters for the schedule.
    """

    name = "kernel.fused"
    isolated = True
    region_count = 1
    family: str
    type: TensorType
    in_place: tuple[int, ...] = ()
    variants: tuple[Variant, ...] = ()

    def infer(self, *inputs: TensorType) -> TensorType:
        fits = all(0 <= i < len(inputs) and inputs[i].nbytes == self.type.nbytes for i in self.in_place)
        self.expect(fits, "only an operand of the result's size can be overwritten")
        return self.type

    def verify(self, node: Node) -> None:
        (body,) = node.regions
        self.expect(
            [v.type for v in body.args] == [v.type for v in node.inputs], "the arguments differ from the operands"
        )
        self.expect([v.type for v in body.results] == [self.type], "the region must yield the result")


@dataclass(frozen=True)
class Link(Op):
    """Ends one link of a kernel in the family "chain": what would else be a kernel of its own, with this result.

    The next link reads it through a convolution or pooling, so only a few of its lines need exist at a time.
    """

    name = "kernel.link"
    family: str
    variants: tuple[Variant, ...] = ()

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


@dataclass(frozen=True, eq=False)
class KernelBody:
    """A kernel apart from its uses: a block whose only free symbols are its parameters."""

    family: str
    block: Block
    symbols: tuple[Expr, ...]
    part: tuple[int, ...] = ()
    """Empty, or (axis, start, length): the result goes at `start` along that axis of a buffer with that length."""
    variants: tuple[Variant, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.family}_{self.key[:_KEY_DIGITS]}"

    def without_optional_broadcasts(self) -> tuple[KernelBody, list[tuple[Dim, Dim]]]:
        """The body for runs in which no dynamic dim is repeated, and the pairs of dims that are then equal."""
        block, pairs = self.block.copy(), list[tuple[Dim, Dim]]()
        for node in filter(nn.is_optional_broadcast, block.nodes):
            pairs += [pair for pair in zip(node.inputs[0].shape, node.output.shape, strict=True) if pair[0] != pair[1]]
            node.op = nn.Retype(node.output.shape)
        aliases: dict[Expr, Dim] = {}
        for pair in pairs:
            old, new = (dims.substitute(dim, aliases) for dim in pair)
            if isinstance(old, Expr) and dims.is_symbol(old) and old not in dims.symbols(new):
                aliases = {symbol: dims.substitute(dim, {old: new}) for symbol, dim in aliases.items()} | {old: new}
        block.substitute(aliases)
        return replace(self, block=block), list(dict.fromkeys(pairs))

    @cached_property
    def key(self) -> str:
        """A digest that two kernels share only if they compute the same thing in the same way."""
        number = {value: i for i, value in enumerate((*self.block.args, *(n.output for n in self.block.nodes)))}
        lines: list[object] = [self.family, self.symbols, [str(arg.type) for arg in self.block.args]]
        lines += [(node.op, [number[v] for v in node.inputs]) for node in self.block.nodes]
        lines.append([number[v] for v in self.block.results])
        lines += [*self.part, *self.variants]
        return hashlib.sha256(repr(lines).encode()).hexdigest()


def canonical(node: Node) -> tuple[KernelBody, tuple[Expr, ...]]:
    """The body of a `Fused` node with its symbols renamed in order, and the symbols to pass for them.

    The body's nodes stay in the order of the region's, so a position names the same op in both.
    """
    assert isinstance(node.op, Fused)
    block = node.regions[0].copy()
    # A kernel has no use for the parts of a broadcast, so each is a parameter of its own.
    sizes = [dim for value in (*block.args, *(inner.output for inner in block.nodes)) for dim in value.shape]
    opaque = {dims.symbol("", n, *dims.bounds(whole)): whole for n, whole in enumerate(dims.broadcasts(*sizes))}
    block.substitute({whole: symbol for symbol, whole in opaque.items()})
    values = (*block.results, *block.args)
    used = dims.symbols(
        *(dim for x in values for dim in x.shape), *(s for inner in block.nodes for s in inner.symbols())
    )
    formal = tuple(dims.symbol(f"d{i}", 0, s.symbol.low, s.symbol.high) for i, s in enumerate(used))
    block.substitute(dict(zip(used, formal, strict=True)))
    actual = tuple(opaque.get(symbol, symbol) for symbol in used)
    return KernelBody(node.op.family, block, formal, variants=node.op.variants), actual
