"""The `kernel` dialect: one region for each group of `nn` ops that is compiled as one function."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tenon.ir import dims
from tenon.ir.core import Block, Node, Op
from tenon.ir.dims import Expr
from tenon.ir.types import Array, TensorType


@dataclass(frozen=True)
class Fused(Op):
    """Computes its region's one result from its operands, which are the region's arguments.

    The region sees no outer value, but does see outer symbols. `family` says which kind of schedule fits it.
    The result may share its memory with an operand whose position is in `in_place`.
    """

    name = "kernel.fused"
    isolated = True
    region_count = 1
    family: str
    type: TensorType
    in_place: tuple[int, ...] = ()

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
class Unpack(Op):
    """Reads weights of logical shape `shape` that are stored in panels, the way a schedule asked for them.

    Axis `axis` is cut into `groups`, and each group into panels of `width`, the last one padded with zeros.
    The stored axes are: group, panel, the other axes in `order`, and the place in the panel.
    """

    name = "kernel.unpack"
    shape: tuple[int, ...]
    axis: int
    order: tuple[int, ...]
    width: int
    groups: int = 1

    @property
    def group_size(self) -> int:
        return self.shape[self.axis] // self.groups

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.groups, -(-self.group_size // self.width), *(self.shape[a] for a in self.order), self.width)

    def infer(self, packed: TensorType) -> TensorType:
        valid = sorted((self.axis, *self.order)) == list(range(len(self.shape))) and min(self.width, self.groups) > 0
        self.expect(valid and packed.shape == self.packed_shape, "the panels do not match the shape", packed)
        return TensorType(packed.dtype, self.shape)

    def pack(self, weights: Array) -> Array:
        groups, panels, *others, width = self.packed_shape
        columns: Any = weights.transpose(self.axis, *self.order).reshape(groups, self.group_size, *others)
        if spare := panels * width - self.group_size:
            columns = np.concatenate([columns, np.zeros((groups, spare, *others), weights.dtype)], axis=1)
        return np.ascontiguousarray(np.moveaxis(columns.reshape(groups, panels, width, *others), 2, -1))

    def evaluate(self, packed: Array) -> Array:
        groups, panels, *others, width = self.packed_shape
        columns = np.moveaxis(packed, -1, 2).reshape(groups, panels * width, *others)[:, : self.group_size]
        return columns.reshape(self.shape[self.axis], *others).transpose(np.argsort((self.axis, *self.order)))


@dataclass(frozen=True, eq=False)
class KernelBody:
    """A kernel apart from its uses: a block whose only free symbols are its parameters."""

    family: str
    block: Block
    symbols: tuple[Expr, ...]

    @cached_property
    def key(self) -> str:
        """A digest that two kernels share only if they compute the same thing."""
        number = {value: i for i, value in enumerate((*self.block.args, *(n.output for n in self.block.nodes)))}
        lines: list[object] = [self.family, self.symbols, [str(arg.type) for arg in self.block.args]]
        lines += [(node.op, [number[v] for v in node.inputs]) for node in self.block.nodes]
        lines.append([number[v] for v in self.block.results])
        return hashlib.sha256(repr(lines).encode()).hexdigest()


def canonical(node: Node) -> tuple[KernelBody, tuple[Expr, ...]]:
    """The body of a `Fused` node with its symbols renamed in order, and the symbols to pass for them.

    The body's nodes stay in the order of the region's, so a position names the same op in both.
    """
    assert isinstance(node.op, Fused)
    actual = node.symbols()
    formal = tuple(dims.symbol(f"d{i}", 0, s.symbol.low, s.symbol.high) for i, s in enumerate(actual))
    block = node.regions[0].copy()
    renaming = dict(zip(actual, formal, strict=True))
    if renaming:
        block.substitute(renaming)
    return KernelBody(node.op.family, block, formal), actual
