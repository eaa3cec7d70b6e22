"""A model's file, and what the cache holds under its content: its facts, and the modules compiled from it.

Only a miss imports ONNX and the compiler, so those imports stand inside the functions.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tenon import stored_modules
from tenon.backends import cache
from tenon.backends.targets import Target
from tenon.errors import ModelError
from tenon.inference_session.given_weights import PROBE_DATA, GivenWeight, given_weights, is_onnx_runtimes
from tenon.runtime.files import MODEL, note_read, require_regular
from tenon.runtime.model_facts import ModelFacts
from tenon.runtime.module import Module
from tenon.specialising import Constants, Shapes


class ModelFile:
    """It keeps the content, since an application may delete its file as soon as it has a session."""

    def __init__(self, source: Any, options: Any) -> None:
        self._path: Path | None = None
        if isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif isinstance(source, str | os.PathLike):
            self._path = Path(os.fsdecode(source)).absolute()
            self._content = _read(self._path)
        else:
            raise ModelError(f"a model must be a path or bytes, not {type(source).__name__}")
        self._key = f"{stored_modules.compiler_digest()} {hashlib.sha256(self._content).hexdigest()}"
        facts, _, locations = cache.cached("facts", self._key, self._describe).partition(b"\n")
        self.facts, self._locations = ModelFacts.from_bytes(facts), json.loads(locations)
        self._data_digests = self._digests_of_data()
        self._given = self._weights_in(options)
        digests = [(name, x, hashlib.sha256(x.raw_data).digest()) for name, x in self._given.items()]
        self._weights_key = f"{self._key} {self._data_digests} {digests}"

    def module(self, target: Target, shapes: Shapes, constants: Constants) -> Module:
        if self._uses_registered_ops():
            return self._compile(target, shapes, constants)
        values = [(name, x.dtype.name, x.shape, hashlib.sha256(x.tobytes()).digest()) for name, x in constants.items()]
        entry = cache.entry("modules", repr((self._weights_key, target, shapes, values)))
        if (module := stored_modules.find(entry)) is None:
            stored_modules.keep(entry, module := self._compile(target, shapes, constants))
        return module

    def fixed_inputs(self) -> list[str]:
        """Those whose values an earlier session had to compile in. Finding that out again would take the compiler."""
        return [] if self._uses_registered_ops() else json.loads(cache.lookup("fixed", self._weights_key) or "[]")

    def note_fixed_inputs(self, names: Collection[str]) -> None:
        if not self._uses_registered_ops():
            cache.store("fixed", self._weights_key, json.dumps(sorted(names)).encode())

    def _uses_registered_ops(self) -> bool:
        """If so, the file does not decide the module. Any standard op counts, since it may define one that is used."""
        registered = getattr(sys.modules.get("tenon.custom_ops"), "REGISTERED", ())
        return any(not domain or [domain, op_type] in self.facts.ops for domain, op_type in registered)

    def _weights_in(self, options: Any) -> dict[str, GivenWeight]:
        if not is_onnx_runtimes(options):
            return {}
        probe = cache.cached("probes", self._key, self._probe)
        return given_weights(options, probe) if probe else {}

    def _probe(self) -> bytes:
        from tenon.frontend.onnx.files import loader, replacing

        return replacing.probe(loader.load_model(self._content).proto, PROBE_DATA)

    def _describe(self) -> bytes:
        from tenon.frontend.onnx import describing
        from tenon.frontend.onnx.files import external_data, loader

        try:
            proto = loader.load_model(self._content).proto
        except ModelError as error:
            raise ModelError(f"{self._path}: {error}" if self._path else str(error)) from None
        return describing.describe(proto).to_bytes() + b"\n" + json.dumps(external_data.locations(proto)).encode()

    def _compile(self, target: Target, shapes: Shapes, constants: Constants) -> Module:
        from tenon import compiler
        from tenon.frontend.onnx.files import loader, replacing

        path = self._path if self._locations else None  # External data is found only beside a path.
        model = loader.load_model(path or self._content)
        replacing.replace_weights(model.proto, {name: vars(x) for name, x in self._given.items()})
        module = compiler.compile(compiler.import_model(model, shapes, constants), target.name)
        if path and (_read(path) != self._content or self._digests_of_data() != self._data_digests):
            raise ModelError(f"{path} or its external data has changed since the session was opened")
        return module

    def _digests_of_data(self) -> list[str | None]:
        """None for a file that cannot be read, which the importer then reports."""
        return [_digest(self._path.parent / location) if self._path else None for location in self._locations]


def _read(path: Path) -> bytes:
    try:
        note_read(path, MODEL)
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _digest(path: Path) -> str | None:
    try:
        require_regular(path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
