"""All that a module's code is linked from. A .tenon file keeps it, so that it can be linked again under any name.

It includes the runtime's sources, since a host program fits only the runtime of its own release.
"""

from __future__ import annotations

import hashlib
import io
import itertools
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from tenon.backends.targets.platforms import Platform
from tenon.errors import ArtifactError

VERSION = 1
_FACTS, _PROGRAM = "bundle.json", "program.c"
_SALTED_DIGITS = 16
_PLAIN_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)


@dataclass(frozen=True)
class StaticMemory:
    """The caller's arena that is enough for a model whose sizes are all constant."""

    bytes: int
    """For one thread."""
    per_thread: int
    outputs: int
    """The part of `bytes` that is needed only if the context supplies the outputs' memory."""


@dataclass(frozen=True)
class Bundle:
    platform: Platform
    runtime: Mapping[str, bytes]
    """Source files, by name."""
    program: str
    kernels: Mapping[str, bytes]
    """Object files, by the symbol that each defines."""
    memory: StaticMemory | None

    @property
    def is_for_gpu(self) -> bool:
        return "gpu.h" in self.runtime

    @property
    def level_count(self) -> int:
        return max(map(len, self._versions()), default=1)

    def at_level(self, level: int) -> Bundle:
        """With one level's kernels, which the program then calls whichever level the runtime picks."""
        kept = {symbol: versions[level] for versions in self._versions() for symbol in versions}
        aliases = "".join(f"#define {old} {new}\n" for old, new in kept.items() if old != new)
        return replace(self, program=aliases + self.program, kernels={new: self.kernels[new] for new in kept.values()})

    def _versions(self) -> list[list[str]]:
        """For each kernel, its symbol at each level."""

        def upgrades(symbol: str) -> list[str]:
            return list(itertools.takewhile(self.kernels.__contains__, (upgraded(symbol, n) for n in itertools.count())))

        found = {symbol: upgrades(symbol) for symbol in self.kernels}
        later = {symbol for symbols in found.values() for symbol in symbols}
        return [[symbol, *others] for symbol, others in found.items() if symbol not in later]

    def to_bytes(self) -> bytes:
        memory = None if self.memory is None else asdict(self.memory)
        facts = {"version": VERSION, "platform": asdict(self.platform), "memory": memory}
        return pack(
            {
                _FACTS: json.dumps(facts).encode(),
                _PROGRAM: self.program.encode(),
                **{f"runtime/{name}": text for name, text in self.runtime.items()},
                **{f"kernels/{symbol}": code for symbol, code in self.kernels.items()},
            }
        )

    @staticmethod
    def from_bytes(content: bytes) -> Bundle:
        try:
            files = unpack(content)
            facts = json.loads(files[_FACTS])
            if facts["version"] > VERSION:
                raise ArtifactError("this module's objects are newer than this Tenon can link: upgrade Tenon")
            runtime, kernels = (
                {name.removeprefix(folder): data for name, data in files.items() if name.startswith(folder)}
                for folder in ("runtime/", "kernels/")
            )
            # These become file names and arguments.
            if not all(map(_PLAIN_NAME.fullmatch, [*runtime, *kernels, *facts["platform"].values()])):
                raise ValueError("a name is not valid")
            memory = facts["memory"] and StaticMemory(**{key: int(size) for key, size in facts["memory"].items()})
            platform = Platform(**facts["platform"])
            _ = platform.system  # Refuses one that is not known.
            return Bundle(platform, runtime, files[_PROGRAM].decode(), kernels, memory)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError, AttributeError) as error:
            raise ArtifactError(f"this module's objects are damaged ({error}): compile it again") from None


def salted(symbol: str, salt: str) -> str:
    """Another symbol of the same length."""
    digits = min(_SALTED_DIGITS, len(symbol) - 1)
    return symbol[:-digits] + hashlib.sha256(f"{symbol} {salt}".encode()).hexdigest()[:digits]


def upgraded(symbol: str, number: int) -> str:
    """The symbol of one of a kernel's upgrades."""
    return salted(symbol, f"level {number}")


def rename(object_code: bytes, old: str, new: str) -> bytes:
    """With names of one length nothing moves, whatever the object's format."""
    assert len(old) == len(new)
    return object_code.replace(old.encode(), new.encode())


def pack(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def unpack(packed: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
