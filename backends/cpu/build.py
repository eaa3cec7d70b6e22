"""From kernel bodies to object code: lower, schedule, run LLVM, and keep the result on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tvm

from tenon.backends import expressions, link
from tenon.backends.building import build_all, fingerprint
from tenon.backends.cpu import attention, contractions, integer_winograd, maps, procedures, windows, winograd
from tenon.backends.cpu.frame import Frame
from tenon.backends.kernel import CompiledKernel
from tenon.backends.targets import Target
from tenon.ir import dims
from tenon.ir.choices import ANY_SIZE, Knobs, Parameters, Variant
from tenon.ir.kernel import KernelBody, WinogradIntegers

_SCHEDULES = {
    "matmul": contractions.schedule,
    "conv": contractions.schedule,
    "winograd": winograd.schedule,
    "attention": attention.schedule,
    "procedure": procedures.schedule,
}


@dataclass(frozen=True)
class Scheduled:
    """A kernel's TVM function, and all that is known about the kernel before LLVM runs."""

    function: Any
    kernel: CompiledKernel


def compile_kernels(
    bodies: Mapping[str, KernelBody], target: Target, on_done: Callable[[bool], None] = lambda cached: None
) -> dict[str, CompiledKernel]:
    """Compiles each body, or finds it in the cache. `on_done` is told which, once for each."""
    if target.levels:
        others = [compile_kernels(bodies, level) for level in target.levels[1:]]
        lowest = compile_kernels(bodies, target.levels[0], on_done)
        return {name: kernel.with_upgrades([each[name] for each in others]) for name, kernel in lowest.items()}
    salt = f"{fingerprint(Path(__file__).parent)} {target}"
    return build_all(bodies, salt, lambda body: schedule(body, target), lambda ready: _build(ready, target), on_done)


def schedule(body: KernelBody, target: Target) -> Scheduled:
    frame = Frame(expressions.lower(body), target, body.part)
    work = 0 if frame.result_type.size == 0 else _write_variants(body, frame, body.variants)
    symbol = f"tenon_{body.family}_{body.key[:16]}"
    knobs = tuple(frame.knobs.asked.values())
    kernel = CompiledKernel(symbol, b"", frame.scratch_bytes, work, tuple(frame.algorithm.faults), knobs)
    return Scheduled(frame.code.function(), kernel)


def _write_variants(body: KernelBody, frame: Frame, variants: Sequence[Variant]) -> dims.Dim:
    """Writes the schedule once for each variant that the result's size may select, and with the defaults for the rest.

    Returns the work of the first.
    """
    size = frame.result_type.size
    low, high = dims.bounds(size)
    if not variants:
        return _write(body, frame, ())
    (start, end, parameters), *others = variants
    if (start, end) == ANY_SIZE or start <= low <= high < end:
        return _write(body, frame, parameters)
    if high < start or end <= low:
        return _write_variants(body, frame, others)
    works: list[dims.Dim] = []
    frame.code.branch(
        frame.code.less(-1, dims.minimum(size - start, end - 1 - size)),
        lambda: works.append(_write(body, frame, parameters)),
        lambda: works.append(_write_variants(body, frame, others)),
    )
    return works[0]


def _write(body: KernelBody, frame: Frame, parameters: Parameters) -> dims.Dim:
    frame.start_variant(Knobs(parameters))
    work = _schedule_for(body, frame)(frame)
    if work == 0:
        return 0
    percent = frame.knobs.pick("thread_eagerness", 100, (10, 400), splits_work=True)
    return work if percent == 100 else dims.ceildiv(work, 100) * percent


def _schedule_for(body: KernelBody, frame: Frame) -> Callable[[Frame], dims.Dim]:
    if any(isinstance(node.op, WinogradIntegers) for node in body.block.nodes):
        return integer_winograd.schedule
    if body.family in _SCHEDULES:
        return _SCHEDULES[body.family]
    return windows.schedule if windows.fits(frame.algorithm.window) else maps.schedule


def listing(body: KernelBody, target: Target, form: str) -> str:
    """The kernel as assembly ("s") or as LLVM IR ("ll")."""
    levels = target.levels or [target]
    return "\n".join(str(_run_llvm(schedule(body, level), level).inspect_source(form)) for level in levels)


def _run_llvm(scheduled: Scheduled, target: Target) -> Any:
    description: dict[str, object] = {"kind": "llvm", "mtriple": target.llvm_triple, "mcpu": target.cpu}
    if target.llvm_attributes:
        description["mattr"] = list(target.llvm_attributes)
    if target.llvm_triple.endswith("eabihf"):
        description["mfloat-abi"] = "hard"
    if target.platform.system != "linux":
        description["vector-width"] = 128  # Nothing here reads it, but TVM warns where it cannot find one.
    if target.arch == "riscv64":
        description["mabi"] = "lp64d"
    llvm = tvm.target.Target(description)
    symbol = scheduled.kernel.symbol
    function = scheduled.function.with_attr({"global_symbol": symbol, "target": llvm, "tirx.noalias": True})
    return tvm.get_global_func("target.build.llvm")(tvm.IRModule({symbol: function}), llvm)


def _build(scheduled: Scheduled, target: Target) -> CompiledKernel:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.o")
        _run_llvm(scheduled, target).write_to_file(str(path))
        return replace(scheduled.kernel, object_code=link.without_debug_info(path.read_bytes(), target.platform))
