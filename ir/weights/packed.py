"""The ops of the `kernel` dialect that read constant weights in the layout that a schedule asked for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tenon.ir.core import Op
from tenon.ir.types import I8, I16, I32, Array, DType, TensorType


@dataclass(frozen=True)
class KernelWeights(Op):
    """Reads weights of logical shape `shape` that are stored otherwise. It joins its reader, and never folds."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class PackedWeights(KernelWeights):
    """They are stored the way a schedule asked, in panels of `width`."""

    width: int


@dataclass(frozen=True)
class Unpack(PackedWeights):
    """Axis `axis` is cut into `groups`, and each group into panels, the last one padded with zeros.

    The stored axes are: group, panel, the other axes in `order`, and the place in the panel.
    """

    name = "kernel.unpack"
    axis: int
    order: tuple[int, ...]
    groups: int = 1
    dtype: DType | None = None
    """What the stored values are widened to, if anything."""

    @property
    def group_size(self) -> int:
        return self.shape[self.axis] // self.groups

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.groups, -(-self.group_size // self.width), *(self.shape[a] for a in self.order), self.width)

    def infer(self, packed: TensorType) -> TensorType:
        valid = sorted((self.axis, *self.order)) == list(range(len(self.shape))) and min(self.width, self.groups) > 0
        self.expect(valid and packed.shape == self.packed_shape, "the panels do not match the shape", packed)
        return TensorType(packed.dtype if self.dtype is None else self.dtype, self.shape)

    def pack(self, weights: Array) -> Array:
        groups, panels, *others, width = self.packed_shape
        columns: Any = weights.transpose(self.axis, *self.order).reshape(groups, self.group_size, *others)
        if spare := panels * width - self.group_size:
            columns = np.concatenate([columns, np.zeros((groups, spare, *others), weights.dtype)], axis=1)
        return np.ascontiguousarray(np.moveaxis(columns.reshape(groups, panels, width, *others), 2, -1))

    def evaluate(self, packed: Array) -> Array:
        groups, panels, *others, width = self.packed_shape
        columns = np.moveaxis(packed, -1, 2).reshape(groups, panels * width, *others)[:, : self.group_size]
        weights = columns.reshape(self.shape[self.axis], *others).transpose(np.argsort((self.axis, *self.order)))
        return weights if self.dtype is None else weights.astype(self.dtype)


@dataclass(frozen=True)
class StrassenWeights(Unpack):
    """Panels of an even depth, padded to an even number, for a product that may use Strassen's algorithm.

    All columns are of about one magnitude. A second operand has the mean magnitude at each step of the depth.
    """

    name = "kernel.strassen_weights"

    @property
    def packed_shape(self) -> tuple[int, ...]:
        groups, panels, *others = super().packed_shape
        return groups, panels + panels % 2, *others

    def infer(self, packed: TensorType, *sizes: TensorType) -> TensorType:
        groups, _, *depth, _ = self.packed_shape
        self.expect(groups == 1 and math.prod(depth) % 2 == 0, "cannot be cut in four", packed)
        self.expect(sizes == (TensorType(packed.dtype, (math.prod(depth),)),), "needs a size for each step", *sizes)
        return super().infer(packed)

    def evaluate(self, packed: Array, *sizes: Array) -> Array:
        return super().evaluate(packed)


@dataclass(frozen=True)
class ShortSums:
    """Sums of 16 bits. Each takes one pair of products from so many `runs`, with unsigned factors of `left_bits`."""

    runs: int
    left_bits: int

    def excess(self, weights: Array) -> Array:
        """What to take off bytes so that no sum overflows. The last axes are: run, column, place in a run of 4."""
        *outer, runs, columns, _ = weights.shape
        most = (2**15 - 1) // (2**self.left_bits - 1)
        padded = np.pad(weights, [(0, 0)] * len(outer) + [(0, -runs % self.runs), (0, 0), (0, 0)])
        excess = np.zeros(padded.shape, I8)
        terms, taken = (np.moveaxis(x.reshape(-1, self.runs, 2 * columns, 2), 1, 2) for x in (padded, excess))
        for sign in (1, -1):
            parts = [np.maximum(sign * terms[..., run, n].astype(I16), 0) for run in range(self.runs) for n in (0, 1)]
            too_large = np.nonzero(sum(parts) > most)
            sizes = np.stack([part[too_large] for part in parts], axis=-1)
            # The largest weights give way first, so that few need a correction.
            order = np.argsort(sizes, kind="stable")
            rising = np.take_along_axis(sizes, order, -1)
            np.put_along_axis(sizes, order, np.clip(np.cumsum(rising, -1) - most, 0, rising), -1)
            taken[too_large] += (sign * sizes).astype(I8).reshape(-1, self.runs, 2)
        return excess[..., :runs, :, :]


@dataclass(frozen=True)
class IntegerPanels:
    """What a target asks of `Interleaved`."""

    width: int
    run: int
    left: DType
    short_sums: ShortSums | None = None
    """If it has such sums, the weights must be `CorrectedPairs`."""
    joins_runs: bool = False
    """Whether it has a faster way for weights that `can_join_runs`."""


@dataclass(frozen=True)
class Interleaved(PackedWeights):
    """Integer weights in the panels of `Unpack`, but with each `run` steps of the depth side by side, as an instruction
    for dot products reads them. The stored axes are: group, panel, run, place in the panel, place in the run.

    They are read as int32. The product's other operand is promised to have only values that fit `left`.
    """

    name = "kernel.interleaved"
    axis: int
    order: tuple[int, ...]
    groups: int
    run: int
    left: DType
    pairs_fit: bool = False
    """A promise that the products of two runs can be added in 16 bits: see `can_join_runs` and `CorrectedPairs`."""

    @staticmethod
    def can_join_runs(columns: Array, run: int) -> bool:
        """Whether any two weights that are a run apart, times signed bytes, have a sum of 16 bits.

        Of bytes, only -128 * -128 + -128 * -128 has not. `columns` has a row for each column.
        """
        is_lowest = columns == -128
        return columns.dtype == I8 and not (is_lowest[:, run:] & is_lowest[:, :-run]).any()

    @property
    def _panels(self) -> Unpack:
        return Unpack(self.shape, self.width, self.axis, self.order, self.groups, I32)

    def infer(self, packed: TensorType) -> TensorType:
        result = self._panels.infer(TensorType(packed.dtype, self._panels.packed_shape))
        groups, panels, *depth, width = self._panels.packed_shape
        fits = self.run > 0 and packed.shape == (groups, panels, -(-math.prod(depth) // self.run), width, self.run)
        self.expect(fits and packed.dtype in (I8, I16), "the panels do not match the shape", packed)
        return result

    def pack(self, weights: Array) -> Array:
        groups, panels, *_, width = self._panels.packed_shape
        flat = self._panels.pack(weights).reshape(groups, panels, -1, width)
        padded = np.pad(flat, [(0, 0), (0, 0), (0, -flat.shape[2] % self.run), (0, 0)])
        return np.ascontiguousarray(padded.reshape(groups, panels, -1, self.run, width).swapaxes(-1, -2))

    def evaluate(self, packed: Array) -> Array:
        groups, panels, *depth, width = shape = self._panels.packed_shape
        flat = packed.swapaxes(-1, -2).reshape(groups, panels, -1, width)
        return self._panels.evaluate(flat[:, :, : math.prod(depth)].reshape(shape))


@dataclass(frozen=True)
class CorrectedPairs(Interleaved):
    """Bytes for an instruction that first adds products in `short_sums`. Where one could overflow, the excess is taken
    off its weights, and listed in a second operand.

    That int32 list begins with the position of each panel's first entry, and of the end. An entry has the amount in its
    top byte, the place in the panel in the next, and the step of the depth in its low half.
    """

    name = "kernel.clipped"
    MAX_DEPTH: ClassVar[int] = 2**16
    left_bits: int = 8
    """With 7, the kernel multiplies the top bits of the other operand apart, which is quick if few are set."""

    @property
    def short_sums(self) -> ShortSums:
        return ShortSums(2 if self.pairs_fit else 1, self.left_bits)

    def infer(self, packed: TensorType, *listed: TensorType) -> TensorType:
        self.expect([(x.dtype, x.rank) for x in listed] == [(I32, 1)], "needs one list of corrections")
        self.expect(self.run == 4 and self.width <= 256 and packed.dtype == I8, "needs bytes in runs of 4", packed)
        self.expect(self.left_bits in (7, 8), "left_bits must be 7 or 8")
        return super().infer(packed)

    def split(self, weights: Array) -> tuple[Array, Array]:
        """The two operands."""
        packed = self.pack(weights).copy()
        excess = self.short_sums.excess(packed)
        packed -= excess
        by_panel = excess.reshape(-1, *excess.shape[2:])
        panel, run, place, step = found = np.nonzero(by_panel)
        entries = by_panel[found].astype(I32) << 24 | place << 16 | (4 * run + step)
        starts = np.searchsorted(panel, np.arange(len(by_panel) + 1)) + len(by_panel) + 1
        listed = np.concatenate([starts, entries]).astype(I32)
        # Layers of one shape share their code only if their lists are of one length.
        return packed, np.pad(listed, (0, (1 << (len(listed) - 1).bit_length()) - len(listed)))

    def evaluate(self, packed: Array, *listed: Array) -> Array:
        whole, (table,) = packed.reshape(-1, *packed.shape[2:]).copy(), listed
        starts = table[: len(whole) + 1]
        panel, entries = np.repeat(np.arange(len(whole)), np.diff(starts)), table[starts[0] : starts[-1]]
        run, step = np.divmod(entries & 0xFFFF, 4)
        whole[panel, run, entries >> 16 & 0xFF, step] += (entries >> 24).astype(I8)
        return super().evaluate(whole.reshape(packed.shape))
