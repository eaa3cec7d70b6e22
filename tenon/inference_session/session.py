"""The session, with the names and arguments that ONNX Runtime gives its methods."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenon.errors import InputError, TenonError, did_you_mean
from tenon.inference_session.binding import IOBinding, OrtValue, unwrapped
from tenon.inference_session.model_file import ModelFile
from tenon.inference_session.options import SessionOptions, place, threads_of
from tenon.runtime.model_facts import ModelFacts, Port
from tenon.runtime.module import Module
from tenon.runtime.session import Session
from tenon.specialising import Constants, Shapes, Specialiser

_FIRST_IR_WITH_DEFAULTS = 4
_MAX_SPECIALISATIONS = 16


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Compiles an ONNX model the first time that this machine meets it, and from then on starts from the cache."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """`sess_options` may be ONNX Runtime's own. Other keywords steer its optimisers, and are ignored."""
        self._source = path_or_bytes
        self._options = SessionOptions() if sess_options is None else sess_options
        self._threads, self._sizes = threads_of(self._options), dict(getattr(self._options, "dim_sizes", {}))
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        placement, threads = place(providers, provider_options), self._threads
        model = ModelFile(self._source, self._options)
        sized = _shapes_with(self._sizes, model.facts.inputs)
        self._run = _runner(
            model,
            lambda shapes, constants: model.module(placement.target, sized | dict(shapes), constants),
            lambda module: Session(module, threads, device=placement.device),
        )
        self._facts, self._providers = model.facts, placement.providers
        self._names = [port.name for port in model.facts.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs of these names, or with None all of them in the model's order."""
        if run_options is not None and getattr(run_options, "terminate", False):
            raise InputError("the run options ask to terminate")
        results = self._run(input_feed)
        try:
            return [results[name] for name in output_names or self._names]
        except (KeyError, TypeError):
            wrong = output_names
            if isinstance(output_names, list | tuple):
                wrong = next(name for name in output_names if name not in self._names)
            guess = did_you_mean(wrong, self._names)
            raise InputError(f"unknown output {wrong!r}.{guess} Give a list of some of {self._names[:20]}") from None

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        feeds = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """On another thread, calls `callback(outputs, user_data, error)`. The error is "" after a run that worked."""

        def work(feeds: dict[str, Any]) -> None:
            try:
                results, problem = self.run(output_names, feeds, run_options), ""
            except TenonError as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding.outputs:
            raise InputError("no output is bound: call bind_output first")
        results = self.run_with_ort_values(list(iobinding.outputs), iobinding.inputs, run_options)
        iobinding.receive([result.value for result in results])

    def get_inputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._facts.inputs if not port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._facts.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._facts.inputs if port.has_default and _may_override(self._facts)]

    def get_modelmeta(self) -> ModelMetadata:
        metadata = ModelMetadata(**self._facts.metadata)
        metadata.custom_metadata_map = dict(metadata.custom_metadata_map)
        return metadata

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)

    def get_session_options(self) -> Any:
        return self._options

    def end_profiling(self) -> str:
        """The name of the profile's file, which is "" since there is none."""
        return ""

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider, so this changes nothing."""

    enable_fallback = disable_fallback

    def _node_arg(self, port: Port) -> NodeArg:
        shape = [] if "seq(" in port.type else port.shape or []
        return NodeArg(port.name, port.type, [self._sizes.get(dim, dim) for dim in shape])


def _may_override(facts: ModelFacts) -> bool:
    """Older files had to list every weight as an input."""
    return facts.ir_version >= _FIRST_IR_WITH_DEFAULTS


def _shapes_with(sizes: Mapping[str, int], inputs: Sequence[Port]) -> dict[str, Sequence[int | str]]:
    return {
        port.name: [
            f"{port.name}_{axis}" if dim is None else sizes.get(dim, dim) if isinstance(dim, str) else dim
            for axis, dim in enumerate(port.shape)
        ]
        for port in inputs
        if port.shape and not sizes.keys().isdisjoint(port.shape)
    }


def _runner(
    model: ModelFile, build: Callable[[Shapes, Constants], Module], start: Callable[[Module], Session]
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Where one module serves every run, a call goes straight to it, and the model's content is let go."""
    noted = frozenset(model.fixed_inputs())

    def build_and_note(shapes: Shapes, constants: Constants) -> Module:
        module = build(shapes, constants)
        if not noted.issuperset(constants):
            model.note_fixed_inputs(noted.union(constants))
        return module

    inputs = [port for port in model.facts.inputs if _may_override(model.facts) or not port.has_default]
    specialiser = Specialiser(inputs, build_and_note, start, _MAX_SPECIALISATIONS, noted)
    return (specialiser.only_session or specialiser).run
