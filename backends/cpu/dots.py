"""Exact sums of integer products, by each CPU's best instruction. None of them saturates.

`pmaddubsw` would be faster on AVX2, but it clips the sum of each pair to 16 bits.
"""

from __future__ import annotations

from collections.abc import Iterable

from tvm import tirx

from tenon.backends.cpu.code import Code, Register, vector_type
from tenon.backends.targets import Target
from tenon.ir.kernel import Interleaved, KernelBody
from tenon.ir.types import I8, I16, U8, DType

_PAIRS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}


def operands(target: Target, weights: DType) -> tuple[int, DType]:
    """The products that one lane sums at a time, and the dtype of the left operand."""
    if target.dot and weights == I8:
        return 4, U8 if target.arch == "x86_64" else I8
    return 2 if target.arch in ("x86_64", "wasm32") else 1, I16


def with_features_used(target: Target, bodies: Iterable[KernelBody]) -> Target:
    ops = (node.op for body in bodies for node in body.block.nodes)
    return (
        target.using_dot() if target.dot and any(isinstance(op, Interleaved) and op.run == 4 for op in ops) else target
    )


def prepare(code: Code, layout: Interleaved, stored: Register) -> Register:
    """The weights of one vector of columns, as `accumulate` takes them."""
    wanted = {1: "int32", 2: "int16", 4: "int8"}[layout.run]
    return stored if stored.dtype == wanted else code.convert(tirx.Cast, wanted, stored)


def accumulate(
    code: Code, target: Target, layout: Interleaved, left: Register, right: Register, total: Register
) -> Register:
    """`left` is a scalar that holds one run's values."""
    lanes = total.width
    if layout.run == 1:
        return _add(code, total, Register(tirx.Mul(left.spread(lanes), right.expr), "int32", lanes))
    repeated = code.keep(
        Register(
            tirx.reinterpret(vector_type(layout.left.name, right.width), left.spread(lanes)),
            layout.left.name,
            right.width,
        )
    )
    if layout.run == 4:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}" if target.arch == "x86_64" else "llvm.aarch64.neon.sdot"
        return _call(code, name, lanes, total, repeated, right)
    if target.arch == "wasm32":
        return _add(code, total, _call(code, "llvm.wasm.dot", lanes, repeated, right))
    # LLVM does not split an intrinsic whose vectors are wider than the CPU's.
    width = min(lanes, 16 if "avx512bw" in target.features else 8 if "avx2" in target.features else 4)
    parts = [range(2 * first, 2 * (first + width)) for first in range(0, lanes, width)]
    sums = [_call(code, _PAIRS[width], width, repeated.lanes(part), right.lanes(part)).expr for part in parts]
    return _add(code, total, Register(tirx.Shuffle(sums, list(range(lanes))) if sums[1:] else sums[0], "int32", lanes))


def _call(code: Code, name: str, lanes: int, *operands: Register) -> Register:
    result = tirx.call_llvm_pure_intrin(vector_type("int32", lanes), name, *(x.expr for x in operands))
    return code.keep(Register(result, "int32", lanes))


def _add(code: Code, a: Register, b: Register) -> Register:
    """The pass that chose these kernels has made sure that no sum overflows."""
    return code.keep(Register(tirx.Add(a.expr, b.expr), "int32", a.width))
