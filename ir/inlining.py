"""Copies a region into the block that is being built."""

from collections.abc import Mapping, Sequence

from tenon.ir import nn
from tenon.ir.builder import current
from tenon.ir.core import Block, Value
from tenon.ir.dims import Dim, Expr


def inline(region: Block, args: Sequence[Value] = (), sizes: Mapping[Expr, Dim] | None = None) -> list[Value]:
    """Gives the copy's results. Its symbols are new, since a region may be copied twice into one scope.

    `sizes` replaces symbols that are bound outside it.
    """
    copy = Block([], region.nodes, region.results).copy(dict(zip(region.args, args, strict=True)))
    bound = dict.fromkeys(symbol for node in copy.walk() for symbol in node.op.binds)
    renamed = {s: current().symbol(s.symbol.name, s.symbol.low, s.symbol.high) for s in bound}
    if changes := {**(sizes or {}), **renamed}:
        copy.substitute(changes)
    current().block.nodes += copy.nodes
    return copy.results


def as_results(op: nn.RegionOp, values: Sequence[Value]) -> list[Value]:
    """The values with the op's result types. The symbols that it bound are bound to their sizes."""
    sizes: dict[Expr, Dim] = {}
    for declared, value in zip(op.types, values, strict=True):
        for dim, size in zip(declared.shape, value.shape, strict=True):
            if isinstance(dim, Expr) and dim in op.symbols:
                sizes[dim] = size
    if sizes:
        current().emit(nn.BindDims(tuple(sizes)), [nn.dims_tensor(list(sizes.values()))])
    return [nn.retype(value, declared.shape) for declared, value in zip(op.types, values, strict=True)]
