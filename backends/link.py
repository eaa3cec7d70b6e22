"""Compiles C and links shared libraries, with the Clang and LLD inside the `ziglang` package.

Zig's own driver builds libraries on first use and keeps every product in its cache. So it runs only for cached
results, in a throwaway folder, while the work done for each model calls Clang and LLD directly.
"""

import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tenon.backends import cache
from tenon.backends.targets import Target
from tenon.errors import ArtifactError

RUNTIME_SOURCES = Path(__file__).parent.parent / "runtime" / "c"

_FLAGS = (
    *("-std=c11", "-Wall", "-Wextra", "-Werror", "-g0", "-fPIC", "-fvisibility=hidden", "-fno-ident"),
    *("-ffunction-sections", "-fdata-sections", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
    f"-I{RUNTIME_SOURCES}",
)
_LINK_FLAGS = ("-shared", "-s", "--gc-sections", "--build-id=none", "-Bsymbolic", "-znow", "-zdefs", "-znoexecstack")
_C_LIBRARIES = ("libm.so.6", "libc.so.6", "libpthread.so.0")


def link_library(program: str, objects: Sequence[bytes], target: Target) -> bytes:
    """A shared library of a host program's C source, its kernels' object files and the runtime."""
    with _workspace() as folder:
        inputs = []
        for index, code in enumerate([_compile_program(program, target), *objects]):
            inputs.append(f"{index}.o")
            (folder / inputs[-1]).write_bytes(code)
        inputs += _unpack(_runtime_objects(target.zig_triple), folder)
        if "-linux-gnu" in target.zig_triple:
            _link_against_glibc(inputs, target.zig_triple, folder)
        else:
            _zig(folder, "cc", *_driver_flags(target.zig_triple), "-shared", "-s", *inputs, "-lm", "-o", "model.so")
        return (folder / "model.so").read_bytes()


def compile_c(source: str, target: Target) -> bytes:
    """An object file for the baseline of the target's architecture. The source may include the C library's headers."""
    key = repr((_toolchain_id(), target.zig_triple, source))
    return cache.cached("object", key, lambda: _compile_hosted(source, target.zig_triple))


def link_executable(source: str, target: Target) -> bytes:
    """A program for the baseline of the target's architecture, which can load the target's libraries."""

    def build() -> bytes:
        with _workspace() as folder:
            (folder / "main.c").write_text(source, encoding="utf-8")
            flags = *_driver_flags(target.zig_triple), *_FLAGS, "-O2", "-s"
            _zig(folder, "cc", *flags, "main.c", "-ldl", "-lm", "-lpthread", "-o", "main")
            return (folder / "main").read_bytes()

    return cache.cached("executable", repr((_toolchain_id(), target.zig_triple, source)), build)


def _link_against_glibc(inputs: list[str], triple: str, folder: Path) -> None:
    libraries = _unpack(_system_libraries(triple, _C_LIBRARIES), folder)
    (folder / "inputs").write_text("\n".join([*inputs, "--as-needed", *libraries]))
    (folder / "exports").write_text("{ global: tenon_*; local: *; };")
    command = ("ld.lld", *_LINK_FLAGS, "--threads=1", "--version-script=exports", "@inputs", "-o", "model.so")
    try:
        _zig(folder, *command)
    except ArtifactError:
        # The compiler's helper routines take seconds to build, and few models need them.
        _zig(folder, *command, *_unpack(_system_libraries(triple, ("libcompiler_rt.a",)), folder))


def _compile_program(source: str, target: Target) -> bytes:
    def build() -> bytes:
        with _workspace() as folder:
            (folder / "program.c").write_text(source, encoding="utf-8")
            if target.arch in ("x86_64", "aarch64") and "-linux-gnu" in target.zig_triple:
                # Clang's defaults are the baseline here, and the program needs none of the C library's headers.
                headers = _zig_path().parent / "lib" / "include"
                compiler = ["clang", f"--target={target.arch}-linux-gnu", "-nostdinc", f"-isystem{headers}"]
            else:
                compiler = ["cc", *_driver_flags(target.zig_triple)]
            _zig(folder, *compiler, *_FLAGS, "-O1", "-ffreestanding", "-c", "program.c", "-o", "program.o")
            return (folder / "program.o").read_bytes()

    return cache.cached("program", repr((_toolchain_id(), target.zig_triple, source)), build)


def _compile_hosted(source: str, triple: str) -> bytes:
    with _workspace() as folder:
        (folder / "source.c").write_text(source, encoding="utf-8")
        _zig(folder, "cc", *_driver_flags(triple), *_FLAGS, "-O2", "-c", "source.c", "-o", "source.o")
        return (folder / "source.o").read_bytes()


@functools.cache
def _runtime_objects(triple: str) -> bytes:
    def build() -> bytes:
        paths = sorted(RUNTIME_SOURCES.glob("*.c"))
        with ThreadPoolExecutor() as pool:
            objects = pool.map(lambda path: _compile_hosted(path.read_text(encoding="utf-8"), triple), paths)
            return _pack({f"{path.stem}.o": code for path, code in zip(paths, objects, strict=True)})

    return cache.cached("runtime", repr((_toolchain_id(), triple)), build)


@functools.cache
def _system_libraries(triple: str, names: tuple[str, ...]) -> bytes:
    """Libraries that Zig makes for a target: stubs with the symbols of its glibc, or the compiler's helper routines."""

    def build() -> bytes:
        helpers = "-fcompiler-rt" if "libcompiler_rt.a" in names else "-fno-compiler-rt"
        with _workspace() as folder:
            (folder / "empty.c").write_text("int empty;\n")
            options = ("-dynamic", "-target", triple, "-OReleaseSmall", "-lc", helpers, "-fno-ubsan-rt")
            _zig(folder, "build-lib", *options, "empty.c")
            found = {path.name: path for path in folder.rglob("lib*")}
            if missing := [name for name in names if name not in found]:
                raise ArtifactError(f"ziglang {_zig_version()} did not provide {', '.join(missing)} for {triple}")
            return _pack({name: found[name].read_bytes() for name in names})

    return cache.cached("system", repr((_zig_version(), triple, names)), build)


def _driver_flags(triple: str) -> tuple[str, ...]:
    return ("-target", triple, "-mcpu=baseline", "-fno-sanitize=undefined")


def _pack(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def _unpack(packed: bytes, folder: Path) -> list[str]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)
        return archive.namelist()


@functools.cache
def _toolchain_id() -> str:
    """Changes with anything but the source and the target that decides an object's bytes."""
    digest = hashlib.sha256(_zig_version().encode())
    for path in [Path(__file__), *sorted(RUNTIME_SOURCES.glob("*.[ch]"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


@functools.cache
def _zig_version() -> str:
    return importlib.metadata.version("ziglang")


@functools.cache
def _zig_path() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise ArtifactError("compiling needs the ziglang package: pip install ziglang")
    return Path(spec.origin).with_name("zig")


@contextmanager
def _workspace() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
            yield Path(folder)
    except OSError as error:
        raise ArtifactError(f"cannot compile the model's library in a temporary folder: {error}") from error


def _zig(folder: Path, *arguments: str) -> None:
    # A bare environment, because variables such as CPATH would change the result.
    environment = {name: str(folder / "zig") for name in ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")}
    environment |= {"TMPDIR": str(folder), "PATH": os.environ.get("PATH", os.defpath)}
    finished = subprocess.run(
        [_zig_path(), *arguments], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if finished.returncode:
        output = finished.stderr.decode(errors="replace").strip()[:2000]
        raise ArtifactError(f"zig {arguments[0]} failed with status {finished.returncode}:\n{output}")
