"""Makes the files of an export, and puts them in place."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tenon.backends.link import linker, web
from tenon.backends.link.bundle import Bundle
from tenon.backends.targets.platforms import Platform
from tenon.errors import ArtifactError, InputError
from tenon.progress import Progress, Tracker
from tenon.runtime.artifact import BUNDLE, Artifact
from tenon.runtime.files import writing
from tenon.runtime.module import Module, load
from tenon.tools.export import names, ownership, texts
from tenon.tools.export.ownership import Content

_EXECUTABLE = "run"
_LARGEST_EMBEDDED = 2**31 - 2**27
"""Code reaches its data by 32-bit offsets."""


def export(
    module: Module | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    name: str | None = None,
    *,
    embed_weights: bool | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Writes what the module's target needs into the folder, and returns the files.

    `module` may be the path of a .tenon file, whose name is then the default `name`. Weights are embedded by default
    only for bare metal.
    """
    if isinstance(module, str | os.PathLike):
        name = names.from_file_name(Path(module).stem) if name is None else name
        module = load(module)
    if not isinstance(module, Module):
        raise InputError(f"export takes a Module or the path of a .tenon file, not {type(module).__name__}")
    job = _Export(module._artifact, names.check("model" if name is None else name), embed_weights, progress)
    destination = Path(os.path.realpath(folder))
    with writing(folder, ArtifactError):
        if destination.exists() and not destination.is_dir():
            raise OSError("it is not a folder")
        # Files are gathered on the destination's file system, so that each can take its place in one step.
        nearest = next(path for path in (destination, *destination.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".tenon-", suffix=".partial", dir=nearest) as staging:
            files = ownership.signed(dict(job.files()), f"{job.name}.h")
            ownership.refuse_foreign(destination, files)
            _move_in(files, Path(staging), destination)
    return [Path(folder, file) for file in files]


def _move_in(files: Mapping[str, Content], staging: Path, destination: Path) -> None:
    for name, content in files.items():
        mode = 0o777 if name == _EXECUTABLE or name.endswith(".so") else 0o666
        with open(os.open(staging / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content)
    destination.mkdir(parents=True, exist_ok=True)
    # The header lists the others, so until it is replaced, all that are old stay known.
    for name in sorted(files, key=lambda name: name.endswith(".h")):
        os.replace(staging / name, destination / name)


class _Export:
    def __init__(self, artifact: Artifact, name: str, embed: bool | None, progress: Progress | None) -> None:
        self.bundle, self.name, self.progress = Bundle.from_bytes(artifact.files[BUNDLE]), name, progress
        self.manifest, self.weights, self.platform = artifact.manifest, artifact.weights.data, self.bundle.platform
        self.is_embedded = self.platform.system.embeds_weights if embed is None else bool(embed)
        if self.is_embedded and len(self.weights) > _LARGEST_EMBEDDED:
            raise InputError(f"weights of {len(self.weights)} bytes are too large to embed: keep them in their file")
        self.embedded = self.weights if self.is_embedded else b""
        self.checksum = artifact.checksum_of_weights("xxh64")

    def files(self) -> Iterator[tuple[str, Content]]:
        name, system, stage = self.name, self.platform.system, Tracker(self.progress, "libraries")
        if not self.is_embedded:
            yield f"{name}.weights", self.weights
        objects = self._objects(self.platform, 0 if system.library == "wasm" else None)
        header = texts.header(self.bundle, name, self.manifest.target, len(self.weights), self.is_embedded)
        yield f"{name}.h", header.encode()
        yield f"lib{name}.a", linker.static_library(objects)
        if system.example is not None:
            yield from self._example(*system.example)
        if system.library == "shared":
            yield f"lib{name}.so", linker.shared_library(objects, self.platform, name, f"lib{name}.so")
        if system.library == "wasm":
            yield from self._for_the_web()
        elif system.wrapper is not None:
            yield name + Path(system.wrapper).suffixes[0], self._text(system.wrapper, embedded=int(self.is_embedded))
        stage.finish(f"for {self.manifest.target}")
        if system.has_processes:
            yield _EXECUTABLE, self._executable()

    def _for_the_web(self) -> Iterator[tuple[str, Content]]:
        rows = []
        for build in web.builds(self.bundle):
            objects, file = self._objects(build.platform(self.bundle), build.level), self.name + build.suffix
            yield file, build.link(objects, self.bundle, self.name)
            # Bundlers find the files by this very form.
            needs = f"relaxed: {json.dumps(build.level > 0)}, shared: {json.dumps(build.has_threads)}"
            rows.append(f'  {{ {needs}, url: () => new URL("{file}", import.meta.url) }},')
        values = {"embedded": int(self.is_embedded), "builds": "\n".join(rows), "starter": web.starter()}
        yield f"{self.name}.mjs", self._text("module.mjs.in", **values)

    def _objects(self, platform: Platform, level: int | None = None) -> linker.Files:
        """The check of the weights wraps the module's own runtime, which may be of any release."""
        bundle = self.bundle if level is None else self.bundle.at_level(level)
        unchecked = f"tn_unchecked_create_{self.name}"
        objects = linker.objects(bundle, platform, self.name, self.embedded, [f"-D{self.name}_create={unchecked}"])
        values = {"TENON_PREFIX": self.name, "UNCHECKED_CREATE": unchecked, "EMBEDDED": int(self.is_embedded)}
        values |= {"WEIGHTS_BYTES": f"{len(self.weights)}u", "WEIGHTS_XXH64": f"0x{self.checksum}u"}
        source = Path(__file__).with_name("checked_create.c").read_text(encoding="utf-8")
        defines = [f"-D{key}={value}" for key, value in values.items()]
        return {**objects, "checked_create.o": linker.compile_c(source, platform, self.bundle.runtime, defines)}

    def _example(self, template: str, command: str, libraries: str) -> Iterator[tuple[str, Content]]:
        yield "example.c", self._text(template, inputs=len(self.manifest.inputs), outputs=len(self.manifest.outputs))
        yield "CMakeLists.txt", self._text("CMakeLists.txt.in", example=command, libraries=libraries)

    def _executable(self) -> bytes:
        stage = Tracker(self.progress, "executable")
        # A static program could not open the GPU's driver.
        platform = self.platform if self.bundle.is_for_gpu else self.platform.with_static_libc
        here = Path(__file__).parent
        defines = [f"-DTENON_PREFIX={self.name}", f'-DWEIGHTS_FILE="{self.name}.weights"']
        defines += [f"-DEMBEDDED={int(self.is_embedded)}"]
        headers = {**self.bundle.runtime, "npy.h": (here / "npy.h").read_bytes()}
        main = linker.compile_c((here / "run.c").read_text(encoding="utf-8"), platform, headers, defines)
        objects = {"main.o": main, **self._objects(platform)}
        program = linker.executable(objects, platform)
        stage.finish("with glibc" if self.bundle.is_for_gpu else "static, with musl")
        return program

    def _text(self, template: str, **values: object) -> bytes:
        return texts.fill(template, self.name, **values).encode()
