"""The systems that modules run on. All that differs between them is a field of `System`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class System:
    name: str
    """As a manifest has it."""
    library: Literal["shared", "wasm", "object"]
    """What a module's code is linked to."""
    has_processes: bool
    """Whether it has a C library, threads and programs, so that an export has a `run`, and tuning can measure there."""
    c_flags: tuple[str, ...]
    optimisation: str
    static_libc: tuple[str, str] = ("", "")
    """What to replace in a triple for the C library that can be linked in."""
    strip_command: tuple[str, ...] = ("ld.lld", "-r", "--threads=1", "-Tscript")
    """Drops an object's debug information. `script` is a linker script that does so."""
    weights_section: str = '.rodata.weights,"a"'
    embeds_weights: bool = False
    """By default, as there are no files."""
    clang_archs: tuple[str, ...] = ()
    """Where Clang's own defaults are the baseline, so that code without a C library can skip Zig's slower driver."""
    example: tuple[str, str, str] | None = None
    """For an export's C example: the template, CMake's command for it, and the libraries that it needs."""
    wrapper: str | None = None
    """The template of an export's module for a scripting language, and in its name, that module's suffix."""


LINUX = System(
    "linux",
    "shared",
    has_processes=True,
    c_flags=("-fPIC",),
    optimisation="-O2",
    static_libc=("-gnu", "-musl"),
    clang_archs=("x86_64", "aarch64"),
    example=("example.c.in", "add_executable(example example.c)", "m;pthread;dl"),
    wrapper="wrapper.py.in",
)
WEB = System(
    "freestanding",
    "wasm",
    has_processes=False,
    c_flags=("-ffreestanding",),
    optimisation="-Os",
    static_libc=("-freestanding", "-wasi"),
    strip_command=("wasm-ld", "-r", "--threads=1", "--strip-debug"),
    weights_section='.rodata.weights,"",@',
)
BARE_METAL = System(
    "freestanding",
    "object",
    has_processes=False,
    c_flags=("-ffreestanding",),
    optimisation="-Os",
    embeds_weights=True,
    example=("bare_example.c.in", "add_library(example STATIC example.c)", "m"),
)

_BY_PART_OF_TRIPLE = {"linux": LINUX, "wasm32": WEB, "freestanding": BARE_METAL}
HOSTS = {"linux": LINUX}
"""The systems that `native` can mean, by `sys.platform`."""


@dataclass(frozen=True)
class Platform:
    """What C is compiled for, in Zig's names."""

    triple: str
    cpu: str

    @property
    def arch(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def system(self) -> System:
        """Raises KeyError for an unknown one."""
        arch, system = self.triple.partition(".")[0].split("-")[:2]
        return _BY_PART_OF_TRIPLE[arch if arch in _BY_PART_OF_TRIPLE else system]

    @property
    def flags(self) -> tuple[str, ...]:
        return "-target", self.triple, f"-mcpu={self.cpu}", "-fno-sanitize=undefined"

    @property
    def with_static_libc(self) -> Platform:
        return replace(self, triple=self.triple.partition(".")[0].replace(*self.system.static_libc))
