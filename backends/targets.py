"""Descriptions of CPUs. Schedules derive all their parameters from these."""

from __future__ import annotations

import difflib
import functools
import platform
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tenon.errors import TargetError

KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    arch: str
    llvm_triple: str
    zig_triple: str
    cpu: str
    """LLVM's name for it."""
    features: tuple[str, ...]
    """What the kernels need beyond the architecture's baseline, checked before any of them runs."""
    vector_bytes: int
    registers: int
    has_fma: bool
    l2_bytes: int = 512 * KIB

    @property
    def is_edge(self) -> bool:
        """Whether its devices are usually short of memory, so that larger weights must be asked for."""
        return self.arch != "x86_64"


def _x86(name: str, features: tuple[str, ...], vector_bytes: int, registers: int, l2_bytes: int) -> Target:
    triples = "x86_64-unknown-linux-gnu", "x86_64-linux-gnu.2.17"
    return Target(
        name, "x86_64", *triples, name, features, vector_bytes, registers, "fma" in features, l2_bytes=l2_bytes
    )


_V2 = ("sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_LINUX_FLAGS = {"sse4_2": "sse4.2", "bmi1": "bmi", "abm": "lzcnt"}

TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        _x86("x86-64-v2", _V2, 16, 16, 256 * KIB),
        _x86("x86-64-v3", _V3, 32, 16, 512 * KIB),
        _x86("x86-64-v4", _V4, 64, 32, 1024 * KIB),
        Target(
            "aarch64", "aarch64", "aarch64-unknown-linux-gnu", "aarch64-linux-gnu.2.17", "generic", (), 16, 32, True
        ),
    )
}
"""Within an architecture, the more capable come later."""


def resolve(name: str | Target) -> Target:
    if isinstance(name, Target):
        return name
    if name == "native":
        return _native()
    if name not in TARGETS:
        names = ["native", *TARGETS]
        guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(str(name), names, 1))
        raise TargetError(f"unknown target {name!r}.{guess} The targets are: {', '.join(names)}.")
    return TARGETS[name]


@functools.cache
def _native() -> Target:
    """The best level that this CPU runs, with its own cache sizes."""
    from tvm.target import codegen
    from tvm_ffi import get_global_func

    arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine := platform.machine().lower(), machine)
    reported = get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    present = {str(feature) for feature, enabled in reported.items() if enabled}
    levels = [target for target in TARGETS.values() if target.arch == arch and present.issuperset(target.features)]
    if sys.platform != "linux":
        raise TargetError(f"Tenon builds modules for Linux, not {sys.platform}. Name a target: {', '.join(TARGETS)}.")
    if levels:
        best = levels[-1]
    else:
        best = Target(arch, arch, codegen.llvm_get_system_triple(), f"{arch}-linux-gnu", "generic", (), 16, 16, False)
    return replace(best, l2_bytes=_cache_bytes(2) or best.l2_bytes)


def of_machine(machine: str, cpuinfo: str) -> Target:
    """The best level for a Linux machine, from what `uname -m` and /proc/cpuinfo say on it."""
    flags = {_LINUX_FLAGS.get(flag, flag) for flag in cpuinfo.split()}
    levels = [target for target in TARGETS.values() if target.arch == machine and flags.issuperset(target.features)]
    if not levels:
        raise TargetError(f"no target fits a {machine!r} machine. The targets are: {', '.join(TARGETS)}.")
    return levels[-1]


def _cache_bytes(level: int) -> int | None:
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size[:-1]) * {"K": KIB, "M": KIB * KIB}[size[-1]]
    except (OSError, ValueError, KeyError):
        pass  # containers and emulators may hide these files
    return None
