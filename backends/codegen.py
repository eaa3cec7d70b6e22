"""Chooses between the CPU and the CUDA schedules for a target."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tenon.backends import cpu
from tenon.backends.cuda import build as cuda
from tenon.backends.cuda.layouts import Layouts as CudaLayouts
from tenon.backends.kernel import CompiledKernel
from tenon.backends.targets import Target
from tenon.ir.kernel import KernelBody


def layouts(target: Target) -> cpu.Layouts | CudaLayouts:
    return CudaLayouts() if target.gpu else cpu.Layouts(target)


def compile_kernels(
    bodies: Mapping[str, KernelBody], target: Target, on_done: Callable[[bool], None] = lambda cached: None
) -> dict[str, CompiledKernel]:
    return (cuda if target.gpu else cpu).compile_kernels(bodies, target, on_done)


def listings(bodies: Mapping[str, KernelBody], target: Target) -> dict[str, str]:
    """Files by name: each kernel's assembly, or its CUDA source and PTX."""
    if target.gpu is None:
        return {f"{name}.s": cpu.listing(body, target, "s") for name, body in bodies.items()}
    files = dict(cuda.headers())
    for name, kernel in cuda.compile_kernels(bodies, target).items():
        assert kernel.launch is not None
        files |= {f"{name}.cu": kernel.launch.source, f"{name}.ptx": cuda.image(kernel, target).ptx}
    return files
