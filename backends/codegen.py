"""Chooses between the CPU and the CUDA schedules for a target. TVM is imported only once a kernel is needed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping

from tenon.backends.cpu.layouts import Layouts as CpuLayouts
from tenon.backends.cuda.layouts import Layouts as CudaLayouts
from tenon.backends.kernel import CompiledKernel
from tenon.backends.targets import Target
from tenon.ir.kernel import KernelBody
from tenon.ir.packed_weights import Interleaved
from tenon.ir.winograd_weights import WinogradIntegers


def layouts(target: Target) -> CpuLayouts | CudaLayouts:
    return CudaLayouts() if target.gpu else CpuLayouts(target)


def with_features_used(target: Target, bodies: Iterable[KernelBody]) -> Target:
    """A module requires the target's optional feature only if its weights are laid out for that."""
    ops, run = (node.op for body in bodies for node in body.block.nodes), target.dots[0].run
    uses_dot = any(isinstance(op, WinogradIntegers) or (isinstance(op, Interleaved) and op.run == run) for op in ops)
    return target.using_dot() if target.dot and uses_dot else target


def compile_kernels(
    bodies: Mapping[str, KernelBody], target: Target, on_done: Callable[[bool], None] = lambda cached: None
) -> dict[str, CompiledKernel]:
    _import_tvm()
    from tenon.backends.cpu import build as cpu
    from tenon.backends.cuda import build as cuda

    return (cuda if target.gpu else cpu).compile_kernels(bodies, target, on_done)


def listings(bodies: Mapping[str, KernelBody], target: Target) -> dict[str, str]:
    """Files by name: each kernel's assembly, or its CUDA source and PTX."""
    from tenon.backends.cpu import build as cpu
    from tenon.backends.cuda import build as cuda

    if target.gpu is None:
        return {f"{name}.s": cpu.listing(body, target, "s") for name, body in bodies.items()}
    files = dict(cuda.headers())
    for name, kernel in cuda.compile_kernels(bodies, target).items():
        assert kernel.launch is not None
        files |= {f"{name}.cu": kernel.launch.source, f"{name}.ptx": cuda.image(kernel, target).ptx}
    return files


def _import_tvm() -> None:
    """TVM imports PyTorch if it can, which takes seconds. To a program that has not imported it, it looks absent."""
    if "tvm" not in sys.modules and sys.modules.setdefault("torch", None) is None:  # type: ignore[arg-type]
        try:
            importlib.import_module("tvm")
        finally:
            del sys.modules["torch"]
