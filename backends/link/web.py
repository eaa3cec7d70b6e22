"""The WebAssembly modules of one model.

An engine refuses a whole module for one instruction that it lacks, and memory is shared or not from the start. So each
level is linked on its own, with threads and without, and JavaScript chooses among them. All read the same weights.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from tenon.backends.link import linker
from tenon.backends.link.bundle import Bundle
from tenon.backends.link.relaxed_simd import read_number
from tenon.backends.targets.platforms import Platform
from tenon.backends.targets.web import WASM32

_POOL = "web_workers.c"
# The C library's routines for numbers keep no state, so they are safe although they were built for one thread.
_THREAD_FLAGS = ("--shared-memory", "--import-memory", "--export=__stack_pointer", "--no-check-features")
_SHARED_MEMORY_IMPORT = b"\x03env\x06memory\x02\x03"


@dataclass(frozen=True)
class Build:
    level: int = 0
    has_threads: bool = False

    @property
    def suffix(self) -> str:
        return ".relaxed" * self.level + ".threads" * self.has_threads + ".wasm"

    def platform(self, bundle: Bundle) -> Platform:
        platform = bundle.platform
        return replace(platform, cpu=f"{platform.cpu}+atomics+bulk_memory") if self.has_threads else platform

    def link(self, compiled: linker.Files, bundle: Bundle, prefix: str, *flags: str) -> bytes:
        """`compiled` is of this build's level and platform. A section named "tenon" says what the module is."""
        module = linker.wasm_module(compiled, bundle, prefix, *flags, *(_THREAD_FLAGS if self.has_threads else ()))
        facts: dict[str, object] = {"level": WASM32.levels[self.level].name}
        if self.has_threads:
            # JavaScript makes the memory, and cannot ask a module how much it starts with.
            facts["pages"], _ = read_number(module, module.index(_SHARED_MEMORY_IMPORT) + len(_SHARED_MEMORY_IMPORT))
        section = b"\x05tenon" + json.dumps(facts).encode()
        return module + bytes([0, len(section)]) + section


def builds(bundle: Bundle) -> list[Build]:
    """Those that the bundle can give, from the best down. The last runs in any engine with SIMD."""
    threads = (True, False) if _POOL in bundle.runtime else (False,)
    return [Build(level, has_threads) for has_threads in threads for level in reversed(range(bundle.level_count))]


def starter() -> str:
    """The JavaScript that starts a module and its threads."""
    return (linker.RUNTIME_SOURCES.with_name("web") / "instances.mjs").read_text(encoding="utf-8")
