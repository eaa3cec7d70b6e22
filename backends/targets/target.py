"""What the compiler knows about a CPU or a GPU. Schedules derive all their parameters from this record."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenon.backends.targets import instructions
from tenon.backends.targets.gpus import Gpu
from tenon.backends.targets.instructions import Dot
from tenon.backends.targets.platforms import Platform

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
    llvm_attributes: tuple[str, ...] = ()
    c_cpu: str = "baseline"
    """Zig's name for the CPU that the runtime is compiled for. It must run where the kernels cannot, to say so."""
    levels: tuple[Target, ...] = ()
    """If there are any, each has its own kernels in the library, and the last that the CPU runs is chosen at load."""
    dot: str = ""
    """The CPU feature, if it has one, that multiplies four pairs of bytes at once. Only modules that use it need it."""
    gpu: Gpu | None = None
    """If there is one, the kernels run on it, and the rest describes the CPU that launches them."""

    @property
    def dots(self) -> list[Dot]:
        """The instructions that a module for it may use, from the best down."""
        return instructions.available(self.arch, (*self.features, self.dot))

    def dot_for(self, run: int) -> Dot:
        """The instruction for weights that are laid out in this run. Only the best one's run brings in `dot`."""
        return next(dot for dot in (self.dots[0], *instructions.available(self.arch, self.features)) if dot.run == run)

    def using_dot(self) -> Target:
        tuning = [attribute for dot in self.dots for attribute in dot.llvm_attributes]
        attributes = *self.llvm_attributes, f"+{self.dot}", *tuning
        return replace(self, features=(*self.features, self.dot), llvm_attributes=attributes)

    @property
    def platform(self) -> Platform:
        return Platform(self.zig_triple, self.c_cpu)

    @property
    def is_edge(self) -> bool:
        """Whether its devices are usually short of memory, so that larger weights must be asked for."""
        return self.arch != "x86_64" and self.gpu is None
