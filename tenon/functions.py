"""`tenon.function`: traces a Python function, compiles it, and keeps a module for each signature."""

from __future__ import annotations

import functools
import inspect
import os
import threading
import types
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon import compiler
from tenon.errors import InputError, ModelError
from tenon.frontend.tracing import trace, trees
from tenon.frontend.tracing.signatures import TensorSpec, Traceable, Traced, label_of, trace_call
from tenon.frontend.tracing.tensor import Tensor
from tenon.ir.core import Graph
from tenon.runtime.module import Module
from tenon.runtime.session import Session

_MOST_SIGNATURES = 64
_RECENT_CALLS, _FREQUENT_TRACES = 10, 5
_SESSION_OPTIONS = ("threads", "seed", "device")
_COMPILE_OPTIONS = ("target", "optimizers", "precision", "calibration", "tuning")


class RetracingWarning(UserWarning):
    """A function is compiled again on most of its calls."""


@dataclass
class _Compiled:
    traced: Traced
    module: Module
    session: Session | None = None


class Function(Traceable):
    """Arrays among its arguments are the graph's inputs. Each new dtype, shape or other argument is a new trace."""

    def __init__(
        self, python: Callable[..., Any], input_signature: Sequence[Any] | None = None, **options: Any
    ) -> None:
        if unknown := set(options) - {*_SESSION_OPTIONS, *_COMPILE_OPTIONS}:
            known = ", ".join(["input_signature", *_COMPILE_OPTIONS, *_SESSION_OPTIONS])
            raise ModelError(f"unknown option {min(unknown)!r}. tenon.function takes: {known}.")
        if not callable(python):
            raise ModelError(f"tenon.function takes a function, not {type(python).__name__}")
        functools.update_wrapper(self, python, updated=())
        self.python_function, self._name = python, getattr(python, "__name__", type(python).__name__)
        self._parameters, self._options, self._signature = inspect.signature(python), options, input_signature
        if input_signature is not None:
            self._specs, self._structure = trees.flatten(input_signature)
            if not isinstance(input_signature, list | tuple) or not all(isinstance(x, TensorSpec) for x in self._specs):
                raise ModelError("input_signature must be a list with a tenon.TensorSpec for each argument")
        self.trace_count = 0
        self._cache: dict[Hashable, _Compiled] = {}
        self._recent: deque[bool] = deque(maxlen=_RECENT_CALLS)
        self._locks: dict[int, threading.RLock] = {}  # By process, so that a forked child never waits for its parent's.

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """As a method, it is a function of its own for each instance."""
        if instance is None:
            return self
        if not hasattr(instance, "__dict__"):
            raise ModelError(f"{type(instance).__name__} has no __dict__ to keep the compiled {self._name} in")
        slot = f"_tenon_function_{id(self)}"
        bound = vars(instance).get(slot)
        if bound is None or bound.python_function.__self__ is not instance:  # A copy starts with the original's.
            method = types.MethodType(self.python_function, instance)
            bound = vars(instance)[slot] = Function(method, self._signature, **self._options)
        return bound

    def __call__(self, *args: Any, **options: Any) -> Any:
        if trace.active() is not None:
            return self.python_function(*args, **options)
        leaves, structure = self._flatten(args, options)
        if any(isinstance(leaf, TensorSpec) for leaf in leaves):
            raise InputError(f"{self._name} runs on arrays: a TensorSpec is for its `trace` and `compile`")
        compiled = self._compiled(leaves, structure)
        if compiled.session is None:
            settings = {name: value for name, value in self._options.items() if name in _SESSION_OPTIONS}
            compiled.session = Session(compiled.module, **settings)
        arrays = leaves if self._signature is not None else filter(_is_array, leaves)
        outputs = compiled.session.run(dict(zip(compiled.traced.graph.input_names, arrays, strict=True)))
        return compiled.traced.result(list(outputs.values()))

    def trace(self, *args: Any, **options: Any) -> Graph:
        """A new graph for these arguments, where a `TensorSpec` may stand for an array, or for the input signature."""
        return self._trace(*self._flatten_examples(args, options)).graph

    def compile(self, *args: Any, **options: Any) -> Module:
        """The module that a call with these arguments runs. They are given as for `trace`."""
        return self._compiled(*self._flatten_examples(args, options)).module

    def __repr__(self) -> str:
        return f"<tenon.function {self._name}>"

    def _flatten_examples(self, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[list[Any], trees.Structure]:
        return self._flatten(tuple(self._signature or ()) if not args and not options else args, options)

    def _flatten(self, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[list[Any], trees.Structure]:
        """The structure is that of the arguments by name."""
        try:
            bound = self._parameters.bind(*args, **options)
        except TypeError as error:
            advice = "" if args or options else ". Give it example inputs, or an input_signature"
            raise InputError(f"{self._name}: {error}{advice}") from None
        if self._signature is None:
            return trees.flatten(bound.arguments)
        if bound.kwargs or len(bound.args) != len(self._signature):
            raise InputError(f"{self._name} takes the {len(self._signature)} arguments of its input_signature")
        structure = trees.flatten(self._parameters.bind(*self._signature).arguments)[1]
        return trees.flatten_like(self._structure, bound.args), structure

    def _compiled(self, leaves: list[Any], structure: trees.Structure) -> _Compiled:
        key = None if self._signature is not None else (structure, *map(_key, leaves))
        if (found := self._cache.get(key)) is not None:
            self._recent.append(False)
            return found
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if (found := self._cache.get(key)) is None:
                traced = self._trace(leaves, structure)
                settings = {name: value for name, value in self._options.items() if name in _COMPILE_OPTIONS}
                found = self._cache[key] = _Compiled(traced, compiler.compile(traced.graph, **settings))
                if len(self._cache) > _MOST_SIGNATURES:
                    del self._cache[next(iter(self._cache))]
                self._note_trace()
        return found

    def _trace(self, leaves: list[Any], structure: trees.Structure) -> Traced:
        def call(filled: list[Any]) -> Any:
            bound = inspect.BoundArguments(self._parameters, trees.unflatten(structure, filled))
            return self.python_function(*bound.args, **bound.kwargs)

        self.trace_count += 1
        specs = self._specs if self._signature is not None else [_spec(x) if _is_array(x) else x for x in leaves]
        return trace_call(self._name, call, specs, [label_of(path) for path in trees.paths(structure)])

    def _note_trace(self) -> None:
        self._recent.append(True)
        if (count := sum(self._recent.copy())) >= _FREQUENT_TRACES:
            problem = f"{self._name} was traced and compiled again on {count} of its last {len(self._recent)} calls."
            advice = "Give it an input_signature with named dims, and pass numbers that change as NumPy scalars."
            self._recent.clear()
            warnings.warn(f"{problem} {advice}", RetracingWarning, stacklevel=4)


def function(
    python: Callable[..., Any] | None = None, *, input_signature: Sequence[Any] | None = None, **options: Any
) -> Any:
    """A decorator, with or without arguments, that makes a `Function`.

    The options are `target`, `optimizers`, `precision`, `calibration` and `tuning`, as for `tenon.compile`, and
    `threads`, `seed` and `device`, as for `tenon.Session`.
    """
    if python is None:
        return functools.partial(Function, input_signature=input_signature, **options)
    return Function(python, input_signature, **options)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) or hasattr(leaf, "__dlpack__")


def _spec(array: Any) -> TensorSpec:
    return TensorSpec(tuple(array.shape), str(array.dtype).rpartition(".")[2])  # PyTorch writes "torch.float32".


def _key(leaf: Any) -> Hashable:
    if _is_array(leaf):
        return leaf.dtype, tuple(leaf.shape)
    if isinstance(leaf, Tensor):
        raise ModelError(f"{leaf} is used outside the function that made it: return it from there")
    if not isinstance(leaf, Hashable):
        raise InputError(f"an argument must be an array, or hashable, or a tuple, list or dict of them, not {leaf!r}")
    return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf  # 0.0 equals -0.0, and NaN nothing.
