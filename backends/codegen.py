"""Chooses between the CPU and the CUDA schedules for a target. TVM is imported only once a kernel is needed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tenon.backends.cpu.layouts import Layouts as CpuLayouts
from tenon.backends.cuda.layouts import Layouts as CudaLayouts
from tenon.backends.kernel import CompiledKernel
from tenon.backends.targets import Target
from tenon.ir.kernel import KernelBody
from tenon.ir.weights.blocks import BlockPanels
from tenon.ir.weights.packed import Interleaved
from tenon.ir.weights.winograd import WinogradIntegers


def layouts(target: Target) -> CpuLayouts | CudaLayouts:
    return CudaLayouts() if target.gpu else CpuLayouts(target)


def with_features_used(target: Target, bodies: Iterable[KernelBody]) -> Target:
    """A module requires the target's optional feature, or has levels for it, only if its weights are laid out so."""
    is_optional = target.dot or target.dot_levels
    return target.using_dot() if is_optional and any(_uses_dot(body, target) for body in bodies) else target


def _uses_dot(body: KernelBody, target: Target) -> bool:
    ops, run = (node.op for node in body.block.nodes), target.dots[0].run
    takes_any = WinogradIntegers | BlockPanels
    return any(isinstance(op, takes_any) or (isinstance(op, Interleaved) and op.run == run) for op in ops)


def compile_kernels(
    bodies: Mapping[str, KernelBody], target: Target, on_done: Callable[[bool], None] = lambda cached: None
) -> dict[str, CompiledKernel]:
    _import_tvm()
    from tenon.backends.cpu import build as cpu
    from tenon.backends.cuda import build as cuda

    if not (target.dot_levels and target.levels):
        return (cuda if target.gpu else cpu).compile_kernels(bodies, target, on_done)
    # These levels differ only in their dot instruction, so they share every kernel that does not use it.
    products = {name: body for name, body in bodies.items() if _uses_dot(body, target)}
    lowest, *others = target.levels
    shared = cpu.compile_kernels({name: bodies[name] for name in bodies if name not in products}, lowest, on_done)
    kernels = {name: replace(kernel, upgrades=(kernel,) * len(others)) for name, kernel in shared.items()}
    kernels |= cpu.compile_kernels(products, target, on_done)
    return {name: kernels[name] for name in bodies}


def listings(bodies: Mapping[str, KernelBody], target: Target) -> dict[str, str]:
    """Files by name: each kernel's assembly, or its CUDA source and PTX."""
    from tenon.backends.cpu import build as cpu
    from tenon.backends.cuda import build as cuda

    if target.gpu is None:
        plain = target.levels[0] if target.dot_levels and target.levels else target
        return {
            f"{name}.s": cpu.listing(body, target if _uses_dot(body, target) else plain, "s")
            for name, body in bodies.items()
        }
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
